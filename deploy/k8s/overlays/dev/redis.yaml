apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: stepwell-redis
spec:
  serviceName: stepwell-redis
  selector:
    matchLabels: {app.kubernetes.io/name: stepwell, app.kubernetes.io/component: redis}
  template:
    metadata:
      labels: {app.kubernetes.io/name: stepwell, app.kubernetes.io/component: redis}
    spec:
      serviceAccountName: stepwell
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:7.4.6-alpine
          command: [redis-server]
          # Half the memory limit, since a rewrite of the append-only file can need as much again.
          args: [
            --maxmemory, 512mb,
            --bind, 0.0.0.0,
            --dir, /data,
            --appendonly, "yes",
            --appendfsync, always,
            --requirepass, $(REDISCLI_AUTH),
          ]
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: stepwell, key: redis-password}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            exec: {command: [redis-cli, -e, -h, localhost, ping]}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 4Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: stepwell-redis
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: stepwell, app.kubernetes.io/component: redis}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
