{{/* Where the webhooks are called, and where the policy pins pods. */}}
{{- define "restamp.namespaceSelector" -}}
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
    # The namespaces that AKS keeps for itself.
    - key: kubernetes.azure.com/managedby
      operator: NotIn
      values: [aks]
{{- end }}

{{/* What every webhook of ours has in common. */}}
{{- define "restamp.webhook.registration" -}}
# Nobody's write fails because restamp is down. The daemon catches up.
failurePolicy: Ignore
# A later webhook may add a container that reads config.
reinvocationPolicy: IfNeeded
matchPolicy: Equivalent
clientConfig:
  service:
    name: restamp-webhook
    namespace: {{ .Release.Namespace | quote }}
    path: {{ include "restamp.webhook.path" . }}
    port: 443
  {{- with .Values.webhook.certificate }}
  {{- if and (eq .source "secret") .caBundle }}
  caBundle: {{ b64enc .caBundle }}
  {{- end }}
  {{- end }}
{{ include "restamp.namespaceSelector" . }}
{{- end }}

{{- define "restamp.pod.asksForSidecar" -}}
has(object.metadata.annotations) &&
('restamp.dev/reload' in object.metadata.annotations || 'restamp.dev/watch-files' in object.metadata.annotations)
{{- end }}

{{/*
A pod that has pins needs the webhook unless the policy has applied them, and a daemon is there to replace a lost copy.
Only a stamped pod has its pins from its template. The policy does not come back to one that got them from the webhook.

A pod without pins needs the webhook if it reads config and its workload's record may have pins for it.
*/}}
{{- define "restamp.pod.needsPinning" -}}
(has(object.metadata.annotations) && 'restamp.dev/pins' in object.metadata.annotations ?
{{- if and (include "restamp.mutatingPolicyVersion" .) .Values.daemon.enabled }}
!(has(object.metadata.labels) && 'restamp.dev/pinned' in object.metadata.labels &&
'restamp.dev/config-hash' in object.metadata.annotations) :
{{- else }} true :
{{- end }}
has(object.metadata.ownerReferences) && object.metadata.ownerReferences.exists(owner, owner.apiVersion == 'apps/v1') &&
(has(object.spec.volumes) && object.spec.volumes.exists(volume,
has(volume.configMap) || has(volume.secret) || has(volume.projected) && !volume.name.startsWith('kube-api-access-')) ||
(object.spec.containers + (has(object.spec.initContainers) ? object.spec.initContainers : [])).exists(container,
has(container.envFrom) || has(container.env) && container.env.exists(variable,
has(variable.valueFrom) && (has(variable.valueFrom.configMapKeyRef) || has(variable.valueFrom.secretKeyRef))))))
{{- end }}

{{- if .Values.webhook.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "restamp.metadata" (dict "root" . "name" "restamp" "component" "webhook") | nindent 2 }}
  annotations:
    # AKS would otherwise rewrite namespaceSelector, which deploy tools see as a conflict or as drift.
    admissions.enforcer/disabled: "true"
    {{- if eq .Values.webhook.certificate.source "cert-manager" }}
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/restamp-webhook
    {{- end }}
webhooks:
  - name: workloads.restamp.dev
    admissionReviewVersions: [v1]
    {{- /* With pinning it makes copies, though never for a dry run. */}}
    sideEffects: {{ if .Values.pinning.enabled }}NoneOnDryRun{{ else }}None{{ end }}
    timeoutSeconds: {{ .Values.webhook.timeoutSeconds }}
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
  {{- $wanted := list }}
  {{- if .Values.sidecar.enabled }}
  {{- $wanted = append $wanted (include "restamp.pod.asksForSidecar" .) }}
  {{- end }}
  {{- if .Values.pinning.enabled }}
  {{- $wanted = append $wanted (include "restamp.pod.needsPinning" .) }}
  {{- end }}
  {{- if $wanted }}
  - name: pods.restamp.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    # A controller makes pods in batches that double, and a webhook that hangs costs each batch this long.
    timeoutSeconds: {{ max 1 (div .Values.webhook.timeoutSeconds 3) }}
    {{- include "restamp.webhook.registration" . | nindent 4 }}
    matchConditions:
      # No other pod waits for the webhook.
      - name: {{ if .Values.pinning.enabled }}has-work-for-restamp{{ else }}asks-for-the-sidecar{{ end }}
        expression: >-
          {{- join " ||\n" $wanted | nindent 10 }}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
        scope: Namespaced
  {{- end }}
  {{- if .Values.pinning.enabled }}
  # A config release waits for its turn because this refuses the controller's first step. So no wait outlives restamp.
  - name: rollouts.restamp.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: {{ .Values.webhook.timeoutSeconds }}
    {{- include "restamp.webhook.registration" . | nindent 4 }}
    matchConditions:
      # A new ReplicaSet has its Deployment's annotations. Under Recreate the old one is emptied before that is made.
      - name: replica-set-begins-a-rollout
        expression: >-
          request.operation == 'DELETE' ||
          has(object.metadata.annotations) && 'restamp.dev/applied' in object.metadata.annotations &&
          object.metadata.annotations['restamp.dev/applied'].contains('"deferral"') ||
          request.operation == 'UPDATE' && object.spec.replicas == 0 && oldObject.spec.replicas > 0
      # People's tools, kubelet and the garbage collector send these options, and never wait for the webhook.
      - name: set-deletes-its-pod
        expression: >-
          request.operation != 'DELETE' ||
          !has(request.options.propagationPolicy) && !has(request.options.preconditions) &&
          has(oldObject.metadata.ownerReferences) &&
          oldObject.metadata.ownerReferences.exists(owner, owner.kind in ['StatefulSet', 'DaemonSet'])
    rules:
      - apiGroups: [apps]
        apiVersions: [v1]
        resources: [replicasets]
        operations: [CREATE, UPDATE]
        scope: Namespaced
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [DELETE]
        scope: Namespaced
  {{- end }}
{{- end }}
