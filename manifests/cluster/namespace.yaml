apiVersion: v1
kind: Namespace
metadata:
  name: restamp
  labels:
    pod-security.kubernetes.io/enforce: restricted
