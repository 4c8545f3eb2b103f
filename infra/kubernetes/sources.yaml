apiVersion: apps/v1
kind: Deployment
metadata:
  name: tidegate-sources
spec:
  replicas: 1
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: tidegate, app.kubernetes.io/component: sources}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tidegate, app.kubernetes.io/component: sources}
    spec:
      terminationGracePeriodSeconds: 45
      containers:
        - name: tidegate
          image: tidegate-app
          args: [sources, $(APP)]
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 512Mi}
      volumes:
        - name: kafka
          secret: {secretName: tidegate-sources}
