apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: stepwell-postgresql
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: stepwell, app.kubernetes.io/component: postgresql}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: stepwell}
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: In, values: [state, toolgateway, observer]}
      ports: [{port: 5432}]
