apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stepwell-scheduler
  labels: {stepwell-kept: kept}
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: kept-scheduler, stepwell-kept: kept}
