apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: each
spec:
  maxUnavailable: 1
  # Otherwise a pod that cannot start would block the drain of its node.
  unhealthyPodEvictionPolicy: AlwaysAllow
