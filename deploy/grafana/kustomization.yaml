# The dashboards as a ConfigMap, for deploy/k8s/components/monitoring. Kustomize reads files only below this folder.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

configMapGenerator:
  - name: stepwell-dashboards
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}
    # The sidecar puts every ConfigMap's files in one folder.
    files:
      - stepwell-cost.json=dashboards/cost.json
      - stepwell-overview.json=dashboards/overview.json
      - stepwell-scheduling.json=dashboards/scheduling.json
      - stepwell-tools.json=dashboards/tools.json
