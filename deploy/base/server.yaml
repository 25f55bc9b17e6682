apiVersion: v1
kind: ServiceAccount
metadata:
  name: covey
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: covey
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: covey
  template:
    metadata:
      labels:
        app.kubernetes.io/name: covey
    spec:
      serviceAccountName: covey
      automountServiceAccountToken: false
      # A Service named covey would otherwise add COVEY_* variables among the server's settings.
      enableServiceLinks: false
      # preStop, COVEY_SHUTDOWN_DELAY_SECONDS, COVEY_DRAIN_SECONDS, and time to hand back jobs and exit.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: covey
          image: covey
          args: [serve]
          envFrom:
            - configMapRef:
                name: covey-settings
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            # The address that the probes use, in an IPv4 or an IPv6 cluster.
            - name: COVEY_METRICS_LISTEN
              value: "[$(POD_IP)]:9464"
          # The pod leaves the Service's endpoints only some time after its termination begins.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          ports:
            - name: grpc
              containerPort: 50051
            - name: metrics
              containerPort: 9464
          # Kubernetes' gRPC probes cannot speak TLS, so these ask the metrics port.
          # A first start compiles the kernels; five minutes allow for a slow or crowded node.
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # The server sizes its threads and admits work by the limits, so it needs all that they promise.
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          # No subPath: the server reloads these Secrets when they change in place.
          volumeMounts:
            - {name: kernels, mountPath: /var/cache/covey}
            - {name: credentials, mountPath: /etc/covey/access, readOnly: true}
            - {name: tls, mountPath: /etc/covey/tls, readOnly: true}
      volumes:
        - name: kernels
          emptyDir: {sizeLimit: 1Gi}
        - name: credentials
          secret: {secretName: covey-credentials}
        - name: tls
          secret: {secretName: covey-tls}
