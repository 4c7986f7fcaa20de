# TLS on the gRPC and HTTP ports, from the Secret stepwell-tls.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

configMapGenerator:
  - name: stepwell
    behavior: merge
    literals:
      - STEPWELL_TLS__CERT=/etc/stepwell/tls/tls.crt
      - STEPWELL_TLS__KEY=/etc/stepwell/tls/tls.key
      - STEPWELL_TLS__CA=/etc/stepwell/tls/ca.crt

patches:
  - path: volume.yaml
    target: {kind: Deployment, labelSelector: app.kubernetes.io/name=stepwell}
