# docs/runbook.md says what to do about each alert.
groups:
  # Leave this group out if a [[notify]] receiver already pages you for incidents.
  - name: mahalo-incidents
    rules:
      - alert: MahaloIncident
        expr: max by (detector, source, key, severity) (mahalo_incident_peak{kind="anomaly",muted="false",severity!="info"})
        annotations:
          summary: "{{ $labels.detector }} / {{ or $labels.key $labels.source }} has an open incident."

      - alert: MahaloKeySilent
        expr: max by (detector, source, key, severity) (mahalo_incident_peak{kind="silence",muted="false",severity!="info"})
        annotations:
          summary: "{{ $labels.detector }} / {{ or $labels.key $labels.source }} has stopped reporting."

  # While one of these fires, no news from the detector is not good news.
  - name: mahalo-blind
    rules:
      - alert: MahaloDown
        expr: |
          (group by (detector) (last_over_time(mahalo_healthy[1d])) unless group by (detector) (mahalo_healthy))
          or absent_over_time(mahalo_healthy[1d])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: 'No member of {{ or $labels.detector "any detector" }} can be scraped.'

      - alert: MahaloNotReady
        expr: mahalo_ready == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.detector }} fails /readyz."

      - alert: MahaloSettingsConflict
        expr: max by (detector) (mahalo_settings_conflict) == 1
        labels: {severity: critical}
        annotations:
          summary: "The members of {{ $labels.detector }} run with different settings."

      - alert: MahaloNotScoring
        expr: sum by (detector) (rate(mahalo_records_total{status="ok"}[10m])) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.detector }} has scored no record for 15 minutes."

      # With assembly, what is rejected is a sample, and there are many of those to a record.
      - alert: MahaloRejecting
        expr: |
          sum by (detector) (rate(mahalo_records_total{status="rejected"}[5m]))
            > 0.05 * (
              sum by (detector) (rate(mahalo_samples_total{outcome=~"used|left_out|rejected"}[5m]))
                or sum by (detector) (rate(mahalo_records_total[5m]))
            )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.detector }} rejects more than 5% of its records."

      - alert: MahaloMisreading
        expr: max by (detector, problem) (mahalo_input_problem{problem!="rejects"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The input of {{ $labels.detector }} is {{ $labels.problem }}, so its results are wrong."

      # Latency alone would also fire for producers that send old timestamps.
      - alert: MahaloLagging
        expr: |
          sum by (detector) (mahalo_lag_messages) > 0
          and histogram_quantile(0.5, sum by (detector, le) (rate(mahalo_latency_seconds_bucket[5m]))) > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.detector }} is more than 5 minutes behind its topic."

      - alert: MahaloSnapshotsStale
        expr: time() - min by (detector) (mahalo_snapshot_timestamp_seconds) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.detector }} has state that was not stored for 30 minutes."

      - alert: MahaloDeliveryStuck
        expr: |
          sum by (detector, receiver) (mahalo_notifications_pending) > 0
          unless sum by (detector, receiver) (rate(mahalo_notifications_total{outcome="delivered"}[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.detector }} cannot reach {{ $labels.receiver }}."

      - alert: MahaloNotificationsLost
        expr: sum by (detector, receiver) (increase(mahalo_notifications_total{outcome=~"failed|dropped"}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.detector }} gave up on notifications to {{ $labels.receiver }}."
