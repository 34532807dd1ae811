apiVersion: v2
name: restamp
description: Restarts Kubernetes workloads exactly once when their ConfigMaps or Secrets change
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
keywords: [configmap, secret, reload, webhook]
