# The patches in common/ add what the four services share.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stepwell-observer
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: observer}
  template:
    metadata:
      labels: {app.kubernetes.io/component: observer}
    spec:
      containers:
        - name: stepwell
          args: [serve, observer, --host=0.0.0.0, --health-port=50050]
          ports:
            - {name: grpc, containerPort: 50054}
            - {name: http, containerPort: 8124}
            - {name: metrics, containerPort: 9464}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: stepwell-observer
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/component: observer}
  ports:
    - {name: grpc, port: 50054, targetPort: grpc, appProtocol: grpc}
---
apiVersion: v1
kind: Service
metadata:
  name: stepwell-console
spec:
  selector: {app.kubernetes.io/component: observer}
  ports:
    - {name: http, port: 8124, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stepwell-observer
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: observer}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: stepwell-observer
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: stepwell-observer}
  minReplicas: 2
  maxReplicas: 4
