# Not on CPU: partials use all idle time, so a worker's cores look saturated long before it is at capacity.
# The metrics come from prometheus-adapter, with the rules in adapter-values.yaml.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: melwire-worker
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: melwire-worker}
  minReplicas: 2
  maxReplicas: 64
  metrics:
    - type: Pods
      pods:
        metric: {name: melwire_talker_share}
        target: {type: AverageValue, averageValue: 700m}
    # The share stops at 1. The queue shows the speech that was not admitted, and files.
    - type: Pods
      pods:
        metric: {name: melwire_queue_seconds}
        target: {type: AverageValue, averageValue: "300"}
  behavior:
    scaleUp:
      policies:
        - {type: Percent, value: 100, periodSeconds: 120}  # a queue does not move to new workers, so give them time
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: 1, periodSeconds: 60}
