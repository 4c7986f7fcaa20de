apiVersion: apps/v1
kind: Deployment
metadata:
  name: each
spec:
  # No `replicas`, which every apply would take back from the autoscaler.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  # Longer than the cluster's DNS caches an answer, so that callers can find a new pod before an old one stops.
  minReadySeconds: 35
  template:
    spec:
      serviceAccountName: stepwell
      # A Service named stepwell-x would set STEPWELL_X_PORT and more, among Stepwell's own settings.
      enableServiceLinks: false
      # The preStop sleep, then STEPWELL_SCHEDULER__GRACE, then 10 s to close.
      terminationGracePeriodSeconds: 75
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      # The hash narrows each selector to one version of one service.
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: stepwell}
          matchLabelKeys: [pod-template-hash]
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: stepwell}
          matchLabelKeys: [pod-template-hash]
      containers:
        - name: stepwell
          image: stepwell:0.2.0
          envFrom:
            - configMapRef: {name: stepwell}
            - secretRef: {name: stepwell-env, optional: true}
          env:
            - name: STEPWELL_AUTH__SECRET
              valueFrom:
                secretKeyRef: {name: stepwell, key: auth-secret}
          ports:
            - {name: health, containerPort: 50050}
          # A scheduler imports your graphs first, and may wait a minute for the gateway.
          startupProbe: {grpc: {port: 50050}, periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 90}
          readinessProbe: {grpc: {port: 50050}, periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 3}
          livenessProbe: {grpc: {port: 50050}, periodSeconds: 10, timeoutSeconds: 10, failureThreshold: 6}
          lifecycle:
            # Proxies go on sending to a pod for a moment after its deletion.
            preStop: {sleep: {seconds: 5}}
          # A service that cannot start says why in its last line.
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {sizeLimit: 1Gi}}
