apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: covey
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: covey
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: covey
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: covey}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        # Of one core, not of the request: the GIL holds Predict to about one core, however many the pod has.
        target: {type: AverageValue, averageValue: 600m}
  # Slow both ways: one search fills a pod's cores for a moment, and each new pod must compile.
  behavior:
    scaleUp:
      stabilizationWindowSeconds: 60
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: 1, periodSeconds: 120}
