# Triggers ask RabbitMQ's management API, because over AMQP a task that is running would not be counted.
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: rabbitmq
spec:
  secretTargetRef:
    - {parameter: host, name: nightrounds-keda, key: management-url}
