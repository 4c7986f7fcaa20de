# Files that the Redis URL can name, such as a private authority's certificate.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: each
spec:
  template:
    spec:
      containers:
        - name: stepwell
          volumeMounts:
            - {name: redis-tls, mountPath: /etc/stepwell/redis, readOnly: true}
      volumes:
        - name: redis-tls
          secret: {secretName: stepwell-redis-tls, optional: true}
