apiVersion: apps/v1
kind: Deployment
metadata:
  name: covey
spec:
  template:
    spec:
      containers:
        - name: covey
          volumeMounts:
            - {name: dask-tls, mountPath: /etc/covey/dask, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - name: dask-tls
          secret: {secretName: covey-dask-tls}
        - name: data
          persistentVolumeClaim: {claimName: covey-data}
