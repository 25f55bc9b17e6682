# Dask runs whatever its peers send, so only Covey's servers and the cluster itself may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: covey-dask
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: covey-dask
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: covey-dask
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: covey
      ports:
        - port: 8786 # the scheduler
        - port: 8788 # a worker
