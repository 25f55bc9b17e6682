# Headless: gRPC keeps its connections, so clients must see each pod to spread their calls.
apiVersion: v1
kind: Service
metadata:
  name: covey
  labels:
    app.kubernetes.io/name: covey
    app.kubernetes.io/component: grpc
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: covey
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
---
# For Prometheus, which must also find the pods that are not ready.
apiVersion: v1
kind: Service
metadata:
  name: covey-monitoring
  labels:
    app.kubernetes.io/name: covey
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: covey
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
