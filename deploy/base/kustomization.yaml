# What every overlay shares. It has no store: apply volume/, s3/ or dask/.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - server.yaml
  - services.yaml
# Its generated name ends in a hash, so a change of settings replaces the pods.
configMapGenerator:
  - name: covey-settings
    literals:
      - COVEY_CREDENTIALS=/etc/covey/access/credentials.toml
      - COVEY_TLS_CERTIFICATE=/etc/covey/tls/tls.crt
      - COVEY_TLS_KEY=/etc/covey/tls/tls.key
      - COVEY_SHUTDOWN_DELAY_SECONDS=5
      - COVEY_DRAIN_SECONDS=25
secretGenerator:
  - name: covey-credentials
    files:
      - credentials.toml
    # A fixed name: the mounted file changes in place, and the server reloads it.
    options: {disableNameSuffixHash: true}
