# For the services that keep data. A scheduler runs your graphs, and gets neither URL.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: each
spec:
  # Longer than the startup probe, so that a migration is not reported as a failed rollout.
  progressDeadlineSeconds: 3900
  template:
    spec:
      containers:
        - name: stepwell
          env:
            - name: STEPWELL_REDIS_URL
              valueFrom:
                secretKeyRef: {name: stepwell, key: redis-url}
            - name: STEPWELL_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: stepwell, key: database-url}
          # An hour, since these migrate an earlier release's data before they listen. After a kill, that goes on.
          startupProbe: {failureThreshold: 1800}
