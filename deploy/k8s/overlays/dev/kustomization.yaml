# One small replica of each service, and a Redis and a PostgreSQL with volumes. No TLS.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: stepwell-dev
resources:
  - ../../base
  - redis.yaml
  - network.yaml

components:
  - ../../components/postgresql

patches:
  - target: {kind: HorizontalPodAutoscaler}
    patch: |
      $patch: delete
      apiVersion: autoscaling/v2
      kind: HorizontalPodAutoscaler
      metadata: {name: each}
  - target: {kind: Deployment}
    patch: |
      - {op: replace, path: /spec/template/spec/containers/0/resources/requests, value: {cpu: 100m, memory: 256Mi}}
