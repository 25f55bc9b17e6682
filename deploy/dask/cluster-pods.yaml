# What the scheduler and the workers share.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: either
spec:
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: dask
          env:
            - {name: DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION, value: "True"}
            - {name: DASK_TEMPORARY_DIRECTORY, value: /tmp}
          # Dask serves /health in plain HTTP at its dashboard address, even without a dashboard.
          startupProbe:
            httpGet: {path: /health, port: 8787}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /health, port: 8787}
            periodSeconds: 20
            timeoutSeconds: 15
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
            - {name: dask-tls, mountPath: /etc/covey/dask, readOnly: true}
      volumes:
        - name: scratch
          emptyDir: {sizeLimit: 20Gi}
        - name: dask-tls
          secret: {secretName: covey-dask-tls}
