# Several replicas that share a bucket.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - scaling.yaml
patches:
  - path: server.yaml
configMapGenerator:
  - name: covey-settings
    behavior: merge
    literals:
      # It names no bucket, so the server refuses to start until your overlay gives s3://BUCKET/PREFIX.
      - COVEY_STORE=s3://
