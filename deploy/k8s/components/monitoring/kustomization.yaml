# Scrape targets and alerts for the Prometheus operator, and dashboards for Grafana's sidecar.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - targets.yaml
  - alerts.yaml
  - network.yaml
  - ../../../grafana
