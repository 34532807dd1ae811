metadata:
  annotations: {a: b}
