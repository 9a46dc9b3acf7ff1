apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

labels:
  - {pairs: {app.kubernetes.io/name: nightrounds}, includeSelectors: true}

resources: [account.yml, api.yml, scheduler.yml, acquisition.yml, transform.yml, alerts.yml, export.yml, keda.yml]

configMapGenerator:
  - name: nightrounds

patches:
  - {path: pod.yml, target: {kind: Deployment}}

configurations: [references.yml]
