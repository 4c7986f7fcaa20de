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
            - {name: tls, mountPath: /etc/stepwell/tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: stepwell-tls}
