{{- if .Values.webhook.enabled }}
{{- $certificate := .Values.webhook.certificate }}
{{- $webhook := dict "root" . "component" "webhook" "namespace" .Release.Namespace }}
{{- if eq $certificate.source "self-managed" }}
# The webhook fills this in. With no data here, applying it again changes nothing.
apiVersion: v1
kind: Secret
metadata:
  {{- include "restamp.metadata" (merge (dict "name" "restamp-webhook-ca") $webhook) | nindent 2 }}
type: Opaque
{{- else if eq $certificate.source "cert-manager" }}
{{- if not $certificate.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "restamp.metadata" (merge (dict "name" "restamp-self-signed") $webhook) | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "restamp.metadata" (merge (dict "name" "restamp-issuer") $webhook) | nindent 2 }}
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
kind: Issuer
metadata:
  {{- include "restamp.metadata" (merge (dict "name" "restamp-issuer") $webhook) | nindent 2 }}
spec:
  ca: {secretName: restamp-issuer}
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "restamp.metadata" (merge (dict "name" "restamp-webhook") $webhook) | nindent 2 }}
spec:
  secretName: restamp-webhook-tls
  dnsNames: [restamp-webhook.{{ .Release.Namespace }}.svc]
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef:
    {{- $certificate.issuerRef | default (dict "kind" "Issuer" "name" "restamp-issuer") | toYaml | nindent 4 }}
{{- end }}
{{- end }}
