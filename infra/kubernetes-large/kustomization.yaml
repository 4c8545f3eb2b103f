# For 10,000 runs a second that are kept for 30 days. docs/operating.md has the sums.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../kubernetes

replicas:
  - {name: tidegate-node, count: 12}
  - {name: tidegate-worker, count: 7}

configMapGenerator:
  - name: tidegate
    behavior: merge
    literals:
      - TIDEGATE_PARTITIONS=48

patches:
  - target: {kind: StatefulSet, name: tidegate-node}
    patch: |
      - {op: replace, path: /spec/volumeClaimTemplates/0/spec/resources/requests/storage, value: 2Ti}
