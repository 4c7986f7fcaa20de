# Scales the schedulers by queue depth. Needs KEDA, and a Prometheus that scrapes Stepwell.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - scheduler.yaml

patches:
  # KEDA makes its own, and refuses a Deployment that has one already.
  - target: {kind: HorizontalPodAutoscaler, name: stepwell-scheduler}
    patch: |
      $patch: delete
      apiVersion: autoscaling/v2
      kind: HorizontalPodAutoscaler
      metadata: {name: stepwell-scheduler}
