apiVersion: v1
kind: List
items:
- &first
  apiVersion: apps/v1
  kind: DaemonSet
  spec:
    template: &pod
      metadata:
      spec: >-
        folded
- <<: *first
  spec: {template: {metadata: {}, other: *pod}}
