{{/* What every webhook of ours has in common. */}}
{{- define "restamp.webhook.registration" -}}
admissionReviewVersions: [v1]
sideEffects: None
# Nobody's write fails because restamp is down. The daemon catches up.
failurePolicy: Ignore
timeoutSeconds: {{ .Values.webhook.timeoutSeconds }}
# A later webhook may add a container that reads config.
reinvocationPolicy: IfNeeded
matchPolicy: Equivalent
clientConfig:
  service:
    name: restamp-webhook
    namespace: {{ .Release.Namespace | quote }}
    path: /mutate
    port: 443
  {{- with .Values.webhook.certificate }}
  {{- if and (eq .source "secret") .caBundle }}
  caBundle: {{ b64enc .caBundle }}
  {{- end }}
  {{- end }}
namespaceSelector:
  matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ concat (list "kube-system" "kube-node-lease" .Release.Namespace) .Values.webhook.excludeNamespaces | uniq | toJson }}
    {{- with .Values.namespaces }}
    - key: kubernetes.io/metadata.name
      operator: In
      values: {{ toJson . }}
    {{- end }}
    {{- if eq .Values.unlabelledNamespaces "ignore" }}
    - key: restamp.dev/enabled
      operator: Exists
    {{- end }}
    - key: restamp.dev/enabled
      operator: NotIn
      values: ["false"]
{{- end }}

{{- if .Values.webhook.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "restamp.metadata" (dict "root" . "name" "restamp" "component" "webhook") | nindent 2 }}
  {{- if eq .Values.webhook.certificate.source "cert-manager" }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/restamp-webhook
  {{- end }}
webhooks:
  - name: workloads.restamp.dev
    {{- include "restamp.webhook.registration" . | nindent 4 }}
    matchConditions:
      # The webhook would let these pass, so the daemon need not wait for it.
      - name: not-from-restamp
        expression: request.operation != 'UPDATE' || !has(request.options.fieldManager) || request.options.fieldManager != 'restamp'
    rules:
      {{- range $group, $resources := include "restamp.resourcesByGroup" . | fromJson }}
      - apiGroups: [{{ $group | quote }}]
        apiVersions: ["*"]
        resources: [{{ join ", " $resources }}]
        operations: [CREATE, UPDATE]
        scope: Namespaced
      {{- end }}
  {{- if .Values.sidecar.enabled }}
  - name: pods.restamp.dev
    {{- include "restamp.webhook.registration" . | nindent 4 }}
    matchConditions:
      # No other pod waits for the webhook.
      - name: asks-for-the-sidecar
        expression: has(object.metadata.annotations) && ('restamp.dev/reload' in object.metadata.annotations || 'restamp.dev/watch-files' in object.metadata.annotations)
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
        scope: Namespaced
  {{- end }}
{{- end }}
