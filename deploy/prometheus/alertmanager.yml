route:
  receiver: ticket
  # One notification names every instance that is slow for the same model.
  group_by: [alertname, upstream, model]
  group_wait: 10s
  group_interval: 20s
  repeat_interval: 4h
  routes:
    - matchers: ['severity="critical"']
      receiver: page

# Until a receiver is filled in, its alerts show only in Alertmanager's own page.
receivers:
  - name: page
    # webhook_configs:
    #   - url: https://pager.example/hook
  - name: ticket
