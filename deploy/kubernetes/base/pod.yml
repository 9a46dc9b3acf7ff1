# What every pod has. It is merged into each Deployment.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    metadata:
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8760"}
    spec:
      serviceAccountName: nightrounds
      enableServiceLinks: false
      terminationGracePeriodSeconds: 3600 # SIGTERM lets running tasks finish
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: service
          image: nightrounds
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
            terminationGracePeriodSeconds: 30 # a stuck process cannot drain
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 5
            timeoutSeconds: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: connections, mountPath: /etc/nightrounds, readOnly: true}
            - {name: home, mountPath: /var/lib/nightrounds}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: connections, secret: {secretName: nightrounds-connections, defaultMode: 288}} # 0440
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
