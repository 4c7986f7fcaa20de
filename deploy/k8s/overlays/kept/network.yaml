# Kept schedulers get what base/network.yaml gives the others, except clients.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: stepwell-scheduler-pods
  labels: {stepwell-kept: kept}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: stepwell, app.kubernetes.io/component: kept-scheduler}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: stepwell}
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: In, values: [scheduler, kept-scheduler]}
      ports: [{port: 50051}]
  egress:
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
      ports: [{port: 443}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: stepwell-scheduler-peers
  labels: {stepwell-kept: kept}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: stepwell}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [scheduler, state, toolgateway, observer]}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: stepwell, app.kubernetes.io/component: kept-scheduler}
      ports: [{port: 50051}, {port: 50052}, {port: 50053}, {port: 50054}]
