apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - manifests.yaml
configMapGenerator:
  - name: sweeper
    files:
      - sweeper.toml
