apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: covey
spec:
  metrics:
    # The GIL limits this to about 1, however many cores the pod has.
    - type: Pods
      pods:
        metric: {name: covey_call_cpu}
        target: {type: AverageValue, averageValue: 600m}
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 75}
