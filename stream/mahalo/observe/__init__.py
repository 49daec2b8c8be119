"""What people and Prometheus see of a running detector: metrics, probes and the status page."""
