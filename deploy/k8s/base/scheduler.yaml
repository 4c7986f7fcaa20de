# The patches in common/ add what the four services share.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stepwell-scheduler
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: scheduler}
  template:
    metadata:
      labels: {app.kubernetes.io/component: scheduler}
    spec:
      containers:
        - name: stepwell
          args: [serve, scheduler, --host=0.0.0.0, --health-port=50050]
          env:
            - name: STEPWELL_SECRETS_KEY
              valueFrom:
                secretKeyRef: {name: stepwell, key: secrets-key}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: http, containerPort: 8123}
            - {name: metrics, containerPort: 9461}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: stepwell-scheduler
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/component: scheduler}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: grpc}
---
# For clients, and for an Ingress.
apiVersion: v1
kind: Service
metadata:
  name: stepwell
spec:
  selector: {app.kubernetes.io/component: scheduler}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: grpc}
    - {name: http, port: 8123, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stepwell-scheduler
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: scheduler}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: stepwell-scheduler
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: stepwell-scheduler}
  minReplicas: 2
  maxReplicas: 20
