# docs/deploying.md has the commands that make the secrets.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - node.yaml
  - worker.yaml
  - sources.yaml # leave it out if the app declares no source
  - console.yaml

images:
  - name: tidegate-app
    newTag: "1"

configMapGenerator:
  - name: tidegate
    literals:
      - APP=reindex.py
      - TIDEGATE_PARTITIONS=12
      - TIDEGATE_KAFKA_CONFIG=/etc/tidegate/kafka.properties
      - TIDEGATE_METRICS_HOST=0.0.0.0
      - TIDEGATE_METRICS_PORT=9464
      - TIDEGATE_JSON=true

patches:
  - path: pod.yaml
    target:
      kind: StatefulSet|Deployment
