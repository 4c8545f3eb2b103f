apiVersion: apps/v1
kind: Deployment
metadata:
  name: tidegate-console
spec:
  replicas: 1
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: tidegate, app.kubernetes.io/component: console}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tidegate, app.kubernetes.io/component: console}
    spec:
      containers:
        - name: tidegate
          image: tidegate-app
          args: [console, $(APP), --host, 0.0.0.0, --port, "8377"]
          env:
            - name: TIDEGATE_TOKEN
              valueFrom:
                secretKeyRef: {name: tidegate-token, key: token}
          ports:
            - {name: http, containerPort: 8377}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 512Mi}
      volumes:
        - name: kafka
          secret: {secretName: tidegate-console}
---
apiVersion: v1
kind: Service
metadata:
  name: tidegate-console
spec:
  selector: {app.kubernetes.io/name: tidegate, app.kubernetes.io/component: console}
  ports:
    - {name: http, port: 8377}
