apiVersion: v2
name: restamp
description: Delivers changes to Kubernetes ConfigMaps and Secrets once, checked, pinned and with rollback
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.29.0-0"
keywords: [configmap, secret, reload, webhook]
