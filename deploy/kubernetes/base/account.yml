# Annotate it to give the services a cloud identity. They never call Kubernetes itself.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nightrounds
automountServiceAccountToken: false
