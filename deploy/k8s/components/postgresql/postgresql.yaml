apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: stepwell-postgresql
spec:
  serviceName: stepwell-postgresql
  selector:
    matchLabels: {app.kubernetes.io/name: stepwell, app.kubernetes.io/component: postgresql}
  template:
    metadata:
      labels: {app.kubernetes.io/name: stepwell, app.kubernetes.io/component: postgresql}
    spec:
      serviceAccountName: stepwell
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        # Otherwise each mount would make the data writable by the group, which PostgreSQL refuses.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: postgresql
          image: pgvector/pgvector:0.8.1-pg17-bookworm
          # 8 connections for each pod that the autoscalers and a rollout can make, and some to spare.
          args: [postgres, --listen_addresses=0.0.0.0, --max_connections=250]
          env:
            - {name: POSTGRES_USER, value: stepwell}
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: {name: stepwell, key: postgres-password}
            # PostgreSQL must own its folder, and root owns the top of the volume.
            - {name: PGDATA, value: /var/lib/postgresql/data/pgdata}
          ports:
            - {name: postgresql, containerPort: 5432}
          # By TCP, since the server that the image runs while it makes the database answers on the Unix socket.
          readinessProbe:
            exec: {command: [pg_isready, --host=localhost, --username=stepwell]}
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
            - {name: socket, mountPath: /var/run/postgresql}
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: socket, emptyDir: {sizeLimit: 1Mi}}
        - {name: tmp, emptyDir: {sizeLimit: 64Mi}}
        # Parallel queries and index builds can need more than a container's 64 MB.
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 256Mi}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: stepwell-postgresql
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: stepwell, app.kubernetes.io/component: postgresql}
  ports:
    - {name: postgresql, port: 5432, targetPort: postgresql}
