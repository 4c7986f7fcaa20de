apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: stepwell-redis
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: stepwell, app.kubernetes.io/component: redis}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: stepwell}
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: In, values: [state, toolgateway, observer]}
      ports: [{port: 6379}]
