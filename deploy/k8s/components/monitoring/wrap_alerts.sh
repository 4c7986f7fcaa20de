#!/bin/sh
# Write alerts.yaml. Kustomize cannot put a plain rules file inside a resource.
set -eu
cd "$(dirname "$0")"

cat - >alerts.yaml <<HEAD
# Made from deploy/prometheus/alerts.yml by wrap_alerts.sh. Edit that file, and run the script.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: stepwell
spec:
HEAD
sed 's/^./  &/' ../../../prometheus/alerts.yml >>alerts.yaml
