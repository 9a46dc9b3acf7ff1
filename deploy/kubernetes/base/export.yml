# Deletes replicas, and sweeps for leaked ones, even when no job runs or none can be scheduled.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: export
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: export}
  template:
    metadata:
      labels: {app.kubernetes.io/component: export}
    spec:
      containers:
        - name: service
          args: [serve, export, --stage, export_teardown]
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: export
spec:
  scaleTargetRef: {name: export}
  minReplicaCount: 1
  maxReplicaCount: 2
  triggers:
    - type: rabbitmq
      metadata: {queueName: nightrounds.stage.export_teardown, protocol: http, mode: QueueLength, value: "5"}
      authenticationRef: {name: rabbitmq}
---
# The one job type, for every study and every part of an export. A job takes one task and ends.
apiVersion: keda.sh/v1alpha1
kind: ScaledJob
metadata:
  name: export-task
spec:
  pollingInterval: 10
  maxReplicaCount: 10
  successfulJobsHistoryLimit: 5
  failedJobsHistoryLimit: 20
  rollout: {strategy: gradual} # a change to this file leaves running jobs alone
  scalingStrategy: {multipleScalersCalculation: sum}
  jobTargetRef:
    backoffLimit: 0 # the scheduler decides what is retried
    template:
      metadata:
        labels: {app.kubernetes.io/name: nightrounds, app.kubernetes.io/component: export-task}
        annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}
      spec: # as pod.yml, which Kustomize cannot merge into a kind that it does not know
        restartPolicy: Never
        serviceAccountName: nightrounds
        enableServiceLinks: false
        terminationGracePeriodSeconds: 3600
        securityContext:
          runAsNonRoot: true
          runAsUser: 10001
          runAsGroup: 10001
          fsGroup: 10001
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: service
            image: nightrounds
            args: [serve, export, --once]
            resources:
              requests: {cpu: "1", memory: 2Gi, ephemeral-storage: 10Gi}
              limits: {memory: 2Gi}
            envFrom:
              - configMapRef: {name: nightrounds}
              - secretRef: {name: nightrounds}
            ports:
              - {name: probes, containerPort: 8760}
            livenessProbe:
              httpGet: {path: /livez, port: probes}
              periodSeconds: 20
              timeoutSeconds: 6
              failureThreshold: 6
              terminationGracePeriodSeconds: 30
            securityContext:
              allowPrivilegeEscalation: false
              readOnlyRootFilesystem: true
              capabilities: {drop: [ALL]}
            volumeMounts:
              - {name: connections, mountPath: /etc/nightrounds, readOnly: true}
              - {name: home, mountPath: /var/lib/nightrounds}
              - {name: tmp, mountPath: /tmp}
        volumes:
          - {name: connections, secret: {secretName: nightrounds-connections, defaultMode: 288}}
          - {name: home, emptyDir: {}}
          - {name: tmp, emptyDir: {}}
  triggers:
    - type: rabbitmq
      metadata: {queueName: nightrounds.stage.export_replica, protocol: http, mode: QueueLength, value: "1"}
      authenticationRef: {name: rabbitmq}
    - type: rabbitmq
      metadata: {queueName: nightrounds.stage.export_extract, protocol: http, mode: QueueLength, value: "1"}
      authenticationRef: {name: rabbitmq}
    - type: rabbitmq
      metadata: {queueName: nightrounds.stage.export_transform, protocol: http, mode: QueueLength, value: "1"}
      authenticationRef: {name: rabbitmq}
    - type: rabbitmq
      metadata: {queueName: nightrounds.stage.export_check, protocol: http, mode: QueueLength, value: "1"}
      authenticationRef: {name: rabbitmq}
    - type: rabbitmq
      metadata: {queueName: nightrounds.stage.export_deliver, protocol: http, mode: QueueLength, value: "1"}
      authenticationRef: {name: rabbitmq}
