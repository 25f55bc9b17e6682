# One replica, with its store on a volume.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - claim.yaml
patches:
  - path: server.yaml
configMapGenerator:
  - name: covey-settings
    behavior: merge
    literals:
      # No other replica serves while this one starts, so its kernels outlive the pod too.
      - COVEY_CACHE_DIR=/var/lib/covey/kernels
