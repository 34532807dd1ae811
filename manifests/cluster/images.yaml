# The webhook names the sidecar's image in a variable. With this, an overlay's `images` rewrites that too.
images:
  - kind: Deployment
    path: spec/template/spec/containers[]/env[]/value
