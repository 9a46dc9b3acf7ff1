# Kustomize knows nothing of KEDA's kinds. This lets the job follow a generated ConfigMap or Secret to its name.
nameReference:
  - kind: ConfigMap
    fieldSpecs:
      - {kind: ScaledJob, path: spec/jobTargetRef/template/spec/containers/envFrom/configMapRef/name}
  - kind: Secret
    fieldSpecs:
      - {kind: ScaledJob, path: spec/jobTargetRef/template/spec/containers/envFrom/secretRef/name}
      - {kind: ScaledJob, path: spec/jobTargetRef/template/spec/volumes/secret/secretName}
      - {kind: TriggerAuthentication, path: spec/secretTargetRef/name}
