# With a component of their own, these pods are in no Service, and under none of the schedulers' autoscalers.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stepwell-scheduler
  labels: {stepwell-kept: kept}
spec:
  # A version is gone as soon as its last scheduler drains, so one must stay while the other is moved.
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: kept-scheduler, stepwell-kept: kept}
  template:
    metadata:
      labels: {app.kubernetes.io/component: kept-scheduler, stepwell-kept: kept}
