apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: stepwell
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: stepwell}
  podMetricsEndpoints:
    - port: metrics
      interval: 15s
      relabelings:
        # The alerts and dashboards tell the services apart by this label.
        - {sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component], targetLabel: service}
