apiVersion: apps/v1
kind: Deployment
metadata:
  name: covey
spec:
  # The autoscaler owns `replicas`.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: covey
      containers:
        - name: covey
          envFrom:
            - configMapRef:
                name: covey-settings
            # AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, unless the service account has a role.
            - secretRef:
                name: covey-s3
                optional: true
