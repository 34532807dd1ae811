# Makes the webhook serve the certificate in the Secret restamp-webhook-tls, and takes away all its rights to write.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {name: restamp-webhook-ca}
    patch: |
      $patch: delete
      kind: any
      metadata: {name: any}
  - target: {kind: Deployment, name: restamp-webhook}
    patch: |
      - {op: test, path: /spec/template/spec/containers/0/args/1, value: --tls-secret=restamp-webhook-ca}
      - {op: replace, path: /spec/template/spec/containers/0/args/1, value: --tls-cert=/tls/tls.crt}
      - {op: replace, path: /spec/template/spec/containers/0/args/2, value: --tls-key=/tls/tls.key}
      - {op: remove, path: /spec/template/spec/containers/0/args/3}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts
        value: [{name: tls, mountPath: /tls, readOnly: true}]
      - op: add
        path: /spec/template/spec/volumes
        value: [{name: tls, secret: {secretName: restamp-webhook-tls}}]
