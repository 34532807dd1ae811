# manifests/cluster, with a certificate from your own CA. Apply this, then run ./issue.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../manifests/cluster
components:
  - ../from-secret
