apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: stepwell
labels:
  - pairs: {app.kubernetes.io/name: stepwell}
    includeSelectors: true

resources:
  - namespace.yaml
  - scheduler.yaml
  - state.yaml
  - toolgateway.yaml
  - observer.yaml
  - network.yaml

patches:
  - {path: common/deployment.yaml, target: {kind: Deployment}}
  - {path: common/stores.yaml, target: {kind: Deployment, name: stepwell-(state|toolgateway|observer)}}
  - {path: common/autoscaler.yaml, target: {kind: HorizontalPodAutoscaler}}
  - {path: common/disruption.yaml, target: {kind: PodDisruptionBudget}}

configMapGenerator:
  - name: stepwell
    literals:
      # Headless services, since gRPC balances over the addresses that DNS gives it. They list pods that are
      # not ready too: gRPC skips those by itself, and after an empty answer it is ever slower to ask again.
      - STEPWELL_SCHEDULER_ADDRESS=stepwell-scheduler:50051
      - STEPWELL_STATE_ADDRESS=stepwell-state:50052
      - STEPWELL_TOOLGATEWAY_ADDRESS=stepwell-toolgateway:50053
      - STEPWELL_OBSERVER_ADDRESS=stepwell-observer:50054
      # For the CLI, inside a pod.
      - STEPWELL_ADDRESS=stepwell-scheduler:50051
      # Change terminationGracePeriodSeconds with it.
      - STEPWELL_SCHEDULER__GRACE=60s
