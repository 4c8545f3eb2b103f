apiVersion: apps/v1
kind: Deployment
metadata:
  name: tidegate-worker
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: tidegate, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tidegate, app.kubernetes.io/component: worker}
    spec:
      # Longer than your longest step. One that is cut off runs again elsewhere.
      terminationGracePeriodSeconds: 120
      containers:
        - name: tidegate
          image: tidegate-app
          args: [worker, $(APP)]
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
      volumes:
        - name: kafka
          secret: {secretName: tidegate-worker}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tidegate-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: tidegate, app.kubernetes.io/component: worker}
