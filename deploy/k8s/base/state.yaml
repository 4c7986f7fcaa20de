# The patches in common/ add what the four services share.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stepwell-state
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: state}
  template:
    metadata:
      labels: {app.kubernetes.io/component: state}
    spec:
      containers:
        - name: stepwell
          args: [serve, state, --host=0.0.0.0, --health-port=50050]
          ports:
            - {name: grpc, containerPort: 50052}
            - {name: metrics, containerPort: 9462}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: stepwell-state
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/component: state}
  ports:
    - {name: grpc, port: 50052, targetPort: grpc, appProtocol: grpc}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stepwell-state
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: state}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: stepwell-state
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: stepwell-state}
  minReplicas: 2
  maxReplicas: 8
