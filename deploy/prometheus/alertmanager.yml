route:
  receiver: nobody
  # However many keys go wrong together, they make one message.
  group_by: [alertname, detector]

receivers:
  # Alerts show in Alertmanager's own page. Add slack_configs, pagerduty_configs or the like to be told.
  - name: nobody
