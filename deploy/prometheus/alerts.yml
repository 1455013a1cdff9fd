groups:
  - name: melwire
    rules:
      - alert: MelwireNoWorker
        expr: min(haproxy_backend_active_servers{proxy=~"http|grpc"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The balancer has no ready worker. Devices keep their speech until one is back.
      - alert: MelwireUnreachable
        expr: up{job=~"melwire|haproxy"} == 0 or absent(up{job="melwire"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} {{ $labels.instance }} does not answer."
      - alert: MelwireNearCapacity
        expr: sum(avg_over_time(melwire_talkers[5m])) / sum(melwire_talker_capacity) > 0.85
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the admission slots are taken. Add workers."
      - alert: MelwireSpeechDeferred
        expr: rate(melwire_deferrals_total[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at capacity, and defers some live speech."
      - alert: MelwireFinalsSlow
        expr: histogram_quantile(0.95, rate(melwire_decode_delay_seconds_bucket{rank="live"}[5m])) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "On {{ $labels.instance }}, admitted speech waits over 1 s for the recognizer (p95)."
      - alert: MelwireInternalErrors
        # A counter appears with its first error, which increase() cannot see.
        expr: >-
          increase(melwire_errors_total{code="internal"}[10m]) > 0
          or (melwire_errors_total{code="internal"} unless melwire_errors_total offset 10m)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} failed a stream. Its log has the cause."
      - alert: MelwireStreamsRefused
        expr: rate(melwire_errors_total{code=~"busy|unauthorised|unsupported"}[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing streams as {{ $labels.code }}."
