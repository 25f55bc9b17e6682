apiVersion: v1
kind: Service
metadata:
  name: covey-dask-scheduler
  labels:
    app.kubernetes.io/name: covey-dask
    app.kubernetes.io/component: scheduler
spec:
  selector:
    app.kubernetes.io/name: covey-dask
    app.kubernetes.io/component: scheduler
  ports:
    - {name: dask, port: 8786, targetPort: dask}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: covey-dask-scheduler
spec:
  replicas: 1
  strategy:
    type: Recreate # two schedulers would divide the workers between them
  selector:
    matchLabels:
      app.kubernetes.io/name: covey-dask
      app.kubernetes.io/component: scheduler
  template:
    metadata:
      labels:
        app.kubernetes.io/name: covey-dask
        app.kubernetes.io/component: scheduler
    spec:
      containers:
        - name: dask
          image: covey
          command: [dask, scheduler]
          args:
            - --host=$(POD_IP)
            - --port=8786
            - --protocol=tls
            - --tls-ca-file=/etc/covey/dask/ca.crt
            - --tls-cert=/etc/covey/dask/tls.crt
            - --tls-key=/etc/covey/dask/tls.key
            - --no-dashboard
            - --dashboard-address=$(POD_IP):8787
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          ports:
            - name: dask
              containerPort: 8786
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
