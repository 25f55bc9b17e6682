apiVersion: apps/v1
kind: Deployment
metadata:
  name: covey-dask-worker
spec:
  replicas: 4
  selector:
    matchLabels:
      app.kubernetes.io/name: covey-dask
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: covey-dask
        app.kubernetes.io/component: worker
    spec:
      containers:
        - name: dask
          image: covey
          command: [dask, worker]
          # Dask takes its threads and its memory from the limits below.
          args:
            - tls://covey-dask-scheduler:8786
            - --host=$(POD_IP)
            - --worker-port=8788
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
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "2", memory: 4Gi}
          volumeMounts:
            - {name: kernels, mountPath: /var/cache/covey}
            - {name: data, mountPath: /data}
      volumes:
        - name: kernels
          emptyDir: {sizeLimit: 1Gi}
        - name: data
          persistentVolumeClaim: {claimName: covey-data}
