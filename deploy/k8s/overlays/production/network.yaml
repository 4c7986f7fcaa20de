# The usual ports of Redis, Redis over TLS, and Sentinel, at any address. Add a `to` that names yours.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: stepwell-redis
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: stepwell}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [state, toolgateway, observer]}
  policyTypes: [Egress]
  egress:
    - ports: [{port: 6379}, {port: 6380}, {port: 26379}]
---
# PostgreSQL's usual port, at any address. Add a `to` that names yours.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: stepwell-database
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: stepwell}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [state, toolgateway, observer]}
  policyTypes: [Egress]
  egress:
    - ports: [{port: 5432}]
