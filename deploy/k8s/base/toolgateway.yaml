# The patches in common/ add what the four services share.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stepwell-toolgateway
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: toolgateway}
  template:
    metadata:
      labels: {app.kubernetes.io/component: toolgateway}
    spec:
      containers:
        - name: stepwell
          args: [serve, toolgateway, --host=0.0.0.0, --health-port=50050]
          ports:
            - {name: grpc, containerPort: 50053}
            - {name: metrics, containerPort: 9463}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: stepwell-toolgateway
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/component: toolgateway}
  ports:
    - {name: grpc, port: 50053, targetPort: grpc, appProtocol: grpc}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stepwell-toolgateway
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: toolgateway}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: stepwell-toolgateway
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: stepwell-toolgateway}
  minReplicas: 2
  maxReplicas: 8
