# manifests/cluster, with the webhook's certificate issued and renewed by cert-manager.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../manifests/cluster
  - certificate.yaml
components:
  - ../from-secret
patches:
  - patch: |
      apiVersion: admissionregistration.k8s.io/v1
      kind: MutatingWebhookConfiguration
      metadata:
        name: restamp
        annotations:
          cert-manager.io/inject-ca-from: restamp/restamp-webhook
