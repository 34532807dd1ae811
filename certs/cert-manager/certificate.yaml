# Generated from manifests/chart by manifests/generate. Edit the chart, not this file.
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: restamp-issuer
  namespace: "restamp"
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.2.0"
spec:
  isCA: true
  commonName: restamp webhook CA
  secretName: restamp-issuer
  duration: 87600h
  # With the same key, a certificate issued before a renewal still verifies after it.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: restamp-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: restamp-webhook
  namespace: "restamp"
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.2.0"
spec:
  secretName: restamp-webhook-tls
  dnsNames: [restamp-webhook.restamp.svc]
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef:
    kind: Issuer
    name: restamp-issuer
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: restamp-self-signed
  namespace: "restamp"
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.2.0"
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: restamp-issuer
  namespace: "restamp"
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.2.0"
spec:
  ca: {secretName: restamp-issuer}
