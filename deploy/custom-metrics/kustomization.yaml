# A component for s3/ or dask/: separate autoscaling targets for calls and for heavy work.
# It needs a custom metrics API, such as prometheus-adapter with adapter-values.yaml.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: scaling.yaml
