# One daemon for the namespace given with -n. That namespace's admin can apply it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - restamp.yaml
