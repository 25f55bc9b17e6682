apiVersion: apps/v1
kind: Deployment
metadata:
  name: covey
spec:
  replicas: 1
  strategy:
    type: Recreate # the volume attaches to one node at a time
  template:
    spec:
      containers:
        - name: covey
          volumeMounts:
            - {name: store, mountPath: /var/lib/covey}
      volumes:
        - name: store
          persistentVolumeClaim: {claimName: covey-store}
