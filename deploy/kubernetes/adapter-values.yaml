# Values for the prometheus-adapter Helm chart: the two metrics that autoscaler.yaml asks for.
rules:
  custom:
    - seriesQuery: 'melwire_talkers{namespace!="",pod!=""}'
      resources:
        overrides: {namespace: {resource: namespace}, pod: {resource: pod}}
      name: {as: melwire_talker_share}
      metricsQuery: >-
        sum by (<<.GroupBy>>) (avg_over_time(melwire_talkers{<<.LabelMatchers>>}[2m]))
        / sum by (<<.GroupBy>>) (melwire_talker_capacity{<<.LabelMatchers>>} > 0)
    - seriesQuery: 'melwire_queue_seconds{namespace!="",pod!=""}'
      resources:
        overrides: {namespace: {resource: namespace}, pod: {resource: pod}}
      name: {as: melwire_queue_seconds}
      metricsQuery: sum by (<<.GroupBy>>) (avg_over_time(melwire_queue_seconds{<<.LabelMatchers>>}[2m]))
