# The webhook, and one daemon for every labelled namespace.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - restamp.yaml
configurations:
  - images.yaml
