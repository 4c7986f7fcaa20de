# Two or more replicas of each service, TLS, and a Redis and a PostgreSQL of your own.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: stepwell
resources:
  - ../../base
  - network.yaml

components:
  - ../../components/tls

patches:
  - path: stores-tls.yaml
    target: {kind: Deployment, name: stepwell-(state|toolgateway|observer)}
