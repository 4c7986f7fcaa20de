# Schedulers of an earlier image, which finish the runs that began on it and take no new ones. Apply it beside your
# deployment, with which it shares no object, and delete it once `stepwell versions` shows no unfinished run.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: stepwell
# To keep two versions, copy this folder, and change the suffix and the label `stepwell-kept` in the copy.
nameSuffix: -kept
resources:
  # Your own overlay, so that these pods get its settings and its TLS.
  - ../production
  - network.yaml

patches:
  - target: {kind: Deployment, name: stepwell-scheduler}
    patch: |
      - {op: replace, path: /spec/template/spec/containers/0/image, value: "stepwell:0.2.0"}
      - {op: add, path: /spec/template/spec/containers/0/env/-, value: {name: STEPWELL_SCHEDULER__KEPT, value: "true"}}
  - path: scheduler.yaml
    target: {kind: Deployment, name: stepwell-scheduler}
  - path: disruption.yaml
    target: {kind: PodDisruptionBudget, name: stepwell-scheduler}
  - target: {kind: ConfigMap, name: stepwell}
    patch: |
      {apiVersion: v1, kind: ConfigMap, metadata: {name: stepwell, labels: {stepwell-kept: kept}}}
  # All the rest belongs to the deployment.
  - target: {labelSelector: "!stepwell-kept"}
    patch: |
      {$patch: delete, apiVersion: v1, kind: Each, metadata: {name: each}}
