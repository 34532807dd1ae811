# Helm 4 takes a post-renderer only as a plugin. This one runs the restamp on PATH: see docs/deploy-tools.md.
apiVersion: v1
type: postrenderer/v1
name: restamp
version: 0.2.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: restamp
      args: [stamp]
