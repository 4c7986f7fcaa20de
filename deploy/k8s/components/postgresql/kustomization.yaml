# One PostgreSQL with pgvector and a volume. It has no standby, backup or TLS.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - postgresql.yaml
  - network.yaml
