apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: each
spec:
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
  behavior:
    # A pod that leaves passes its work on, and so raises the others' load.
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: 1, periodSeconds: 120}
