# Parquet data sets and their labels. Every server and worker must see them at the same path.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: covey-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 100Gi
