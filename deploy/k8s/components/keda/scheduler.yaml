apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: stepwell-scheduler
spec:
  scaleTargetRef: {name: stepwell-scheduler}
  # Never 0: schedulers also serve the API, so with none, nothing could join the queue.
  minReplicaCount: 2
  maxReplicaCount: 20
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: 600
          policies:
            - {type: Pods, value: 1, periodSeconds: 120}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        # Every replica of state reports the whole queue. Held runs count too, or schedulers that had just emptied the
        # queue would look idle, and be removed while full.
        query: max(stepwell_queue_depth) + (sum(stepwell_runs_held) or vector(0))
        # Runs for each scheduler. Keep it below scheduler.max_runs.
        threshold: "1000"
        # With no reading, keep the replicas that there are.
        ignoreNullValues: "false"
    - type: cpu
      metricType: Utilization
      metadata: {value: "70"}
