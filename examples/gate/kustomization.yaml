# For Flux, which has no hooks. List each of the app's manifests twice, so that a change to any of them runs the gate.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [app.yaml, job.yaml]
secretGenerator:
  - name: restamp-gate-trigger
    files: [app.yaml]
