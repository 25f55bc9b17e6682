apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: covey-store
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 25Gi # one namespace's default quota, plus a margin
