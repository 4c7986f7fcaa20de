# Denies all that no other policy allows. Between Stepwell's pods, the policy of the one that is called decides.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: stepwell
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: stepwell}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: stepwell}
    # To any address, since a node's DNS cache is not a pod that a selector could name.
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: stepwell-scheduler
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: stepwell, app.kubernetes.io/component: scheduler}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: stepwell}
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: In, values: [scheduler, observer]}
      ports: [{port: 50051}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: stepwell-state
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: stepwell, app.kubernetes.io/component: state}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: stepwell}
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: In, values: [scheduler, toolgateway, observer]}
      ports: [{port: 50052}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: stepwell-toolgateway
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: stepwell, app.kubernetes.io/component: toolgateway}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: stepwell, app.kubernetes.io/component: scheduler}
      ports: [{port: 50053}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: stepwell-observer
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: stepwell, app.kubernetes.io/component: observer}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: stepwell, app.kubernetes.io/component: scheduler}
      ports: [{port: 50054}]
---
# The public API and the console, for namespaces that have the label.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: stepwell-clients
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: stepwell}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [scheduler, observer]}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {stepwell-client: "true"}
      ports: [{port: 50051}, {port: 8123}, {port: 8124}]
---
# Models, tools, a JWKS and trace export. A registered tool's host can resolve to any address, so private ones stay shut.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: stepwell-internet
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: stepwell}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [scheduler, toolgateway, observer]}
  policyTypes: [Egress]
  egress:
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
      ports: [{port: 443}]
