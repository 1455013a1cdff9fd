# promtool test rules alerts_test.yml: worker `a` is healthy, and `b` has every fault.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="melwire",instance="a"}', values: 1x20}
      - {series: 'up{job="melwire",instance="b"}', values: 1x15 0x4}
      - {series: 'haproxy_backend_active_servers{proxy="grpc"}', values: 2x15 0x4}
      - {series: 'melwire_talkers{instance="a"}', values: 40x20}
      - {series: 'melwire_talkers{instance="b"}', values: 50x20}
      - {series: 'melwire_talker_capacity{instance="a"}', values: 50x20}
      - {series: 'melwire_talker_capacity{instance="b"}', values: 50x20}
      - {series: 'melwire_deferrals_total{instance="a"}', values: 7x20}
      - {series: 'melwire_deferrals_total{instance="b"}', values: 0+5x20}
      - {series: 'melwire_decode_delay_seconds_bucket{instance="a",rank="live",le="1.0"}', values: 0+99x20}
      - {series: 'melwire_decode_delay_seconds_bucket{instance="a",rank="live",le="2.5"}', values: 0+100x20}
      - {series: 'melwire_decode_delay_seconds_bucket{instance="a",rank="live",le="+Inf"}', values: 0+100x20}
      - {series: 'melwire_decode_delay_seconds_bucket{instance="b",rank="live",le="1.0"}', values: 0+80x20}
      - {series: 'melwire_decode_delay_seconds_bucket{instance="b",rank="live",le="2.5"}', values: 0+100x20}
      - {series: 'melwire_decode_delay_seconds_bucket{instance="b",rank="live",le="+Inf"}', values: 0+100x20}
      - {series: 'melwire_errors_total{instance="a",code="internal"}', values: 1x20}
      - {series: 'melwire_errors_total{instance="a",code="idle"}', values: 0+5x20}
      - {series: 'melwire_errors_total{instance="b",code="internal"}', values: _x15 1x5}
      - {series: 'melwire_errors_total{instance="b",code="busy"}', values: 0+5x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="MelwireNoWorker"}', value: 1}
          - {labels: '{alertname="MelwireUnreachable",instance="b"}', value: 1}
          - {labels: '{alertname="MelwireNearCapacity"}', value: 1}
          - {labels: '{alertname="MelwireSpeechDeferred",instance="b"}', value: 1}
          - {labels: '{alertname="MelwireFinalsSlow",instance="b"}', value: 1}
          - {labels: '{alertname="MelwireInternalErrors",instance="b"}', value: 1}
          - {labels: '{alertname="MelwireStreamsRefused",instance="b"}', value: 1}
