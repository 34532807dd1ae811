# A comment
apiVersion: v1
kind: Secret
metadata: {name: db}
stringData:
  password: hunter2-hunter2
  text: |+
    é

--- # the reader
apiVersion: apps/v1
kind: Deployment
spec:
  template:
    metadata:
      annotations:
        restamp.dev/rendered-hash: 'old' # note
    spec: {mode: 0644, share: 1.5e3, "on": !!bool yes}
