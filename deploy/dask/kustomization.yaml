# The replicas of s3/, and a Dask cluster for their large jobs. The image needs EXTRAS=dask.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../s3
  - scheduler.yaml
  - workers.yaml
  - data.yaml
  - network-policy.yaml
patches:
  - path: server.yaml
  - path: cluster-pods.yaml
    target: {kind: Deployment, name: covey-dask-.*}
configMapGenerator:
  - name: covey-settings
    behavior: merge
    literals:
      - COVEY_SCHEDULER=tls://covey-dask-scheduler:8786
      - COVEY_SCHEDULER_CA=/etc/covey/dask/ca.crt
      - COVEY_SCHEDULER_CERTIFICATE=/etc/covey/dask/tls.crt
      - COVEY_SCHEDULER_KEY=/etc/covey/dask/tls.key
      - COVEY_DATA_ROOTS=/data/{namespace}
