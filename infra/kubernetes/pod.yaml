# What the pods of all roles share. As a patch, its own kind and name are not read.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: every-role
spec:
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      # Else a Service named tidegate would set TIDEGATE_PORT, which is the flag --port.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tidegate
          envFrom:
            - configMapRef: {name: tidegate}
            - secretRef: {name: tidegate-env, optional: true}
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            tcpSocket: {port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          # A rolling deploy then replaces no further node while one is warming up.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          # Not /healthz, which fails while Kafka is away: a running process outlasts that.
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: kafka, mountPath: /etc/tidegate, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {}
