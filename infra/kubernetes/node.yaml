apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tidegate-node
spec:
  serviceName: tidegate-node
  replicas: 3
  podManagementPolicy: Parallel
  minReadySeconds: 20 # for the partitions to settle before the next node is replaced
  selector:
    matchLabels: {app.kubernetes.io/name: tidegate, app.kubernetes.io/component: node}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tidegate, app.kubernetes.io/component: node}
    spec:
      # A stop takes seconds, but each request to a Kafka that is away may take ten.
      terminationGracePeriodSeconds: 45
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: tidegate, app.kubernetes.io/component: node}
      containers:
        - name: tidegate
          image: tidegate-app
          # With three nodes, any disk may have to hold all the state.
          args: [node, $(APP), --standbys, "1"]
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: state, mountPath: /var/lib/tidegate}
      volumes:
        - name: kafka
          secret: {secretName: tidegate-node}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi} # for 100 runs a second that are kept for 30 days
---
apiVersion: v1
kind: Service
metadata:
  name: tidegate-node
spec:
  clusterIP: None
  publishNotReadyAddresses: true # so that a node is scraped while it warms up
  selector: {app.kubernetes.io/name: tidegate, app.kubernetes.io/component: node}
  ports:
    - {name: metrics, port: 9464}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tidegate-node
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: tidegate, app.kubernetes.io/component: node}
