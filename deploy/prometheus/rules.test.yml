# promtool test rules deploy/prometheus/rules.test.yml
# In each test the detector "bad" must alert, and "good" must not.
rule_files: [rules.yml]

tests:
  - name: an incident alerts once although two members report it, unless it is muted or info
    interval: 1m
    input_series:
      - series: mahalo_incident_peak{detector="bad",instance="a",source="t[0]",key="web-1",kind="anomaly",severity="critical",muted="false"}
        values: 40 40 stale
      - series: mahalo_incident_peak{detector="bad",instance="b",source="t[0]",key="web-1",kind="anomaly",severity="critical",muted="false"}
        values: _ 45 stale
      - series: mahalo_incident_peak{detector="good",source="t[0]",key="web-2",kind="anomaly",severity="warning",muted="true"}
        values: 9x3
      - series: mahalo_incident_peak{detector="good",source="t[0]",key="web-3",kind="anomaly",severity="info",muted="false"}
        values: 9x3
    alert_rule_test:
      - alertname: MahaloIncident
        eval_time: 1m
        exp_alerts:
          - exp_labels: {detector: bad, source: "t[0]", key: web-1, severity: critical}
            exp_annotations: {summary: bad / web-1 has an open incident.}
      - {alertname: MahaloIncident, eval_time: 2m}

  - name: a silence is an alert of its own, and a stream without a key goes by its partition
    interval: 1m
    input_series:
      - series: mahalo_incident_peak{detector="bad",source="t[0]",kind="silence",severity="warning",muted="false"}
        values: 0x3
      - series: mahalo_incident_peak{detector="good",source="t[0]",kind="silence",severity="warning",muted="true"}
        values: 0x3
      - series: mahalo_incident_peak{detector="good",source="t[1]",kind="silence",severity="info",muted="false"}
        values: 0x3
    alert_rule_test:
      - {alertname: MahaloIncident, eval_time: 1m}
      - alertname: MahaloKeySilent
        eval_time: 1m
        exp_alerts:
          - exp_labels: {detector: bad, source: "t[0]", severity: warning}
            exp_annotations: {summary: "bad / t[0] has stopped reporting."}

  - name: a detector that vanishes is down, and one that scales in is not
    interval: 1m
    input_series:
      - {series: 'mahalo_healthy{detector="bad"}', values: 1 1 stale}
      - {series: 'mahalo_healthy{detector="good",instance="a"}', values: 1 1 stale}
      - {series: 'mahalo_healthy{detector="good",instance="b"}', values: 1x9}
    alert_rule_test:
      - {alertname: MahaloDown, eval_time: 4m}
      - alertname: MahaloDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {detector: bad, severity: critical}
            exp_annotations: {summary: No member of bad can be scraped.}

  - name: so is a detector that was never scraped
    interval: 1m
    alert_rule_test:
      - alertname: MahaloDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No member of any detector can be scraped.}

  - name: a slow start is not an alert
    interval: 1m
    input_series:
      - {series: 'mahalo_ready{detector="bad",instance="a"}', values: 0x12}
      - {series: 'mahalo_ready{detector="good",instance="b"}', values: 0x5 1x7}
    alert_rule_test:
      - {alertname: MahaloNotReady, eval_time: 5m}
      - alertname: MahaloNotReady
        eval_time: 11m
        exp_alerts:
          - exp_labels: {detector: bad, instance: a, severity: critical}
            exp_annotations: {summary: a of bad fails /readyz.}

  - name: rejecting everything is blindness, and an idle member is not
    interval: 1m
    input_series:
      - {series: 'mahalo_records_total{detector="bad",status="ok"}', values: 500x20}
      - {series: 'mahalo_records_total{detector="bad",status="rejected"}', values: 0+100x20}
      - {series: 'mahalo_records_total{detector="good",instance="a",status="ok"}', values: 0+100x20}
      - {series: 'mahalo_records_total{detector="good",instance="a",status="rejected"}', values: 0+4x20}
      - {series: 'mahalo_records_total{detector="good",instance="b",status="ok"}', values: 0x20}
    alert_rule_test:
      - alertname: MahaloNotScoring
        eval_time: 16m
        exp_alerts:
          - exp_labels: {detector: bad, severity: critical}
            exp_annotations: {summary: bad has scored no record for 15 minutes.}
      - alertname: MahaloRejecting
        eval_time: 16m
        exp_alerts:
          - exp_labels: {detector: bad, severity: warning}
            exp_annotations: {summary: bad rejects more than 5% of its records.}

  - name: late samples are held against all samples, and a misread input is named
    interval: 1m
    input_series:
      - {series: 'mahalo_records_total{detector="good",status="ok"}', values: 0+10x20}
      - {series: 'mahalo_records_total{detector="good",status="rejected"}', values: 0+4x20}
      - {series: 'mahalo_samples_total{detector="good",outcome="used"}', values: 0+500x20}
      - {series: 'mahalo_input_problem{detector="good",problem="spread"}', values: 0x20}
      - {series: 'mahalo_input_problem{detector="bad",problem="spread"}', values: 1x20}
    alert_rule_test:
      - {alertname: MahaloRejecting, eval_time: 16m}
      - alertname: MahaloMisreading
        eval_time: 16m
        exp_alerts:
          - exp_labels: {detector: bad, problem: spread, severity: warning}
            exp_annotations: {summary: "The input of bad is spread, so its results are wrong."}

  - name: old messages are lag only while more are waiting
    interval: 1m
    input_series:
      - {series: 'mahalo_lag_messages{detector="bad"}', values: 9000x15}
      - {series: 'mahalo_latency_seconds_bucket{detector="bad",le="300.0"}', values: 0x15}
      - {series: 'mahalo_latency_seconds_bucket{detector="bad",le="1800.0"}', values: 0+100x15}
      - {series: 'mahalo_latency_seconds_bucket{detector="bad",le="+Inf"}', values: 0+100x15}
      - {series: 'mahalo_lag_messages{detector="good"}', values: 0x15}
      - {series: 'mahalo_latency_seconds_bucket{detector="good",le="1800.0"}', values: 0x15}
      - {series: 'mahalo_latency_seconds_bucket{detector="good",le="+Inf"}', values: 0+100x15}
    alert_rule_test:
      - alertname: MahaloLagging
        eval_time: 14m
        exp_alerts:
          - exp_labels: {detector: bad, severity: warning}
            exp_annotations: {summary: bad is more than 5 minutes behind its topic.}

  - name: one member with old snapshots is enough
    interval: 1m
    input_series:
      - {series: 'mahalo_snapshot_timestamp_seconds{detector="bad",instance="a"}', values: 0x40}
      - {series: 'mahalo_snapshot_timestamp_seconds{detector="bad",instance="b"}', values: 0+60x40}
      - {series: 'mahalo_snapshot_timestamp_seconds{detector="good"}', values: -300+60x40}
    alert_rule_test:
      - alertname: MahaloSnapshotsStale
        eval_time: 37m
        exp_alerts:
          - exp_labels: {detector: bad, severity: warning}
            exp_annotations: {summary: bad has state that was not stored for 30 minutes.}

  - name: a busy receiver is neither stuck nor losing notifications
    interval: 1m
    input_series:
      - {series: 'mahalo_notifications_pending{detector="bad",receiver="slack"}', values: 3x9}
      - {series: 'mahalo_notifications_total{detector="bad",receiver="slack",outcome="delivered"}', values: 7x9}
      - {series: 'mahalo_notifications_total{detector="bad",receiver="slack",outcome="dropped"}', values: 0x5 1x4}
      - {series: 'mahalo_notifications_pending{detector="good",receiver="slack"}', values: 3x9}
      - {series: 'mahalo_notifications_total{detector="good",receiver="slack",outcome="delivered"}', values: 0+5x9}
      - {series: 'mahalo_notifications_total{detector="good",receiver="slack",outcome="retried"}', values: 0+5x9}
    alert_rule_test:
      - alertname: MahaloDeliveryStuck
        eval_time: 8m
        exp_alerts:
          - exp_labels: {detector: bad, receiver: slack, severity: critical}
            exp_annotations: {summary: bad cannot reach slack.}
      - alertname: MahaloNotificationsLost
        eval_time: 8m
        exp_alerts:
          - exp_labels: {detector: bad, receiver: slack, severity: critical}
            exp_annotations: {summary: bad gave up on notifications to slack.}

  - name: one member's word is enough for a conflict
    interval: 1m
    input_series:
      - {series: 'mahalo_settings_conflict{detector="bad",instance="a"}', values: 1x2}
      - {series: 'mahalo_settings_conflict{detector="bad",instance="b"}', values: 0x2}
      - {series: 'mahalo_settings_conflict{detector="good"}', values: 0x2}
    alert_rule_test:
      - alertname: MahaloSettingsConflict
        eval_time: 2m
        exp_alerts:
          - exp_labels: {detector: bad, severity: critical}
            exp_annotations: {summary: The members of bad run with different settings.}
