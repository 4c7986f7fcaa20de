# Files that the URLs of Redis and the database can name, such as a private authority's certificate.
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
            - {name: database-tls, mountPath: /etc/stepwell/database, readOnly: true}
      volumes:
        - name: redis-tls
          secret: {secretName: stepwell-redis-tls, optional: true}
        # PostgreSQL's client refuses a private key that everyone can read.
        - name: database-tls
          secret: {secretName: stepwell-database-tls, optional: true, defaultMode: 0440}
