# One detector. Set the config, the image and the memory, then: kubectl apply -f deploy/kubernetes. See docs/deploy.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: mahalo
data:
  mahalo.toml: |
    name = "hosts"

    [kafka]
    brokers = ["kafka:9092"]
    topic = "host-metrics"

    [state]
    # For the models of all partitions: see `mahalo check`. Keep the pod's limit at three times this, plus 600 MB.
    max_memory = "500MB"
---
# State lives in Kafka and follows the partitions, so the pods need no volume and no fixed identity.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mahalo
spec:
  replicas: 2  # Replicas beyond the topic's number of partitions stand by.
  selector:
    matchLabels: {app.kubernetes.io/name: mahalo}
  template:
    metadata:
      labels: {app.kubernetes.io/name: mahalo}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # They would be named MAHALO_..., like config overrides.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: mahalo
          image: mahalo:0.1.0
          args: [run, -c, /etc/mahalo/mahalo.toml]
          envFrom:
            # Such as MAHALO_KAFKA__PASSWORD, and the variables that url_env and secret_env name.
            - secretRef: {name: mahalo, optional: true}
          ports:
            - {name: http, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/mahalo, readOnly: true}
      volumes:
        - name: config
          configMap: {name: mahalo}
---
apiVersion: v1
kind: Service
metadata:
  name: mahalo
  labels: {app.kubernetes.io/name: mahalo}
spec:
  clusterIP: None  # Each member reports only its own partitions, so scrape every pod.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: mahalo}
  ports:
    - {name: http, port: 9464, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: mahalo
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: mahalo}
