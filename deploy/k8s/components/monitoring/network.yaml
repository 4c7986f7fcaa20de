# /metrics asks for no credential, and names tenants.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: stepwell-metrics
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: stepwell}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports: [{port: 9461}, {port: 9462}, {port: 9463}, {port: 9464}]
