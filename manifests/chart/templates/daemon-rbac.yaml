{{/* What a daemon needs wherever it serves. */}}
{{- define "restamp.daemon.rules" }}
- apiGroups: [""]
  resources: [configmaps, secrets]
  verbs: [get, list, watch]
# Server-side apply names the object, so even its creation is limited to this one Secret.
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [restamp-key]
  verbs: [create, patch]
{{- range $group, $resources := include "restamp.resourcesByGroup" . | fromJson }}
- apiGroups: [{{ $group | quote }}]
  resources: [{{ join ", " $resources }}]
  verbs: [get, list, watch, patch]
{{- end }}
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- end }}

{{/* Holding the Lease of the given name. */}}
{{- define "restamp.daemon.leaseRules" }}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ . }}]
  verbs: [get, update]
{{- end }}

{{- define "restamp.daemon.namespaceRules" }}
{{- include "restamp.daemon.rules" . }}
# In a Role, this covers the Role's own namespace only.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get]
{{- include "restamp.daemon.leaseRules" "restamp" }}
{{- end }}

{{- define "restamp.daemon.clusterRules" }}
{{- include "restamp.daemon.rules" . }}
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list, watch]
# To stay out of namespaces that have a daemon of their own.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [restamp]
  verbs: [list, watch]
{{- end }}

{{- range $namespace := include "restamp.daemonNamespaces" . | fromJsonArray }}
{{- $account := dict "root" $ "component" "daemon" "accountNamespace" $namespace }}
{{- if $.Values.namespaces }}
{{- include "restamp.grant" (merge (dict "name" "restamp-daemon" "namespace" $namespace "rules" (include "restamp.daemon.namespaceRules" $)) $account) }}
{{- else }}
{{- include "restamp.grant" (merge (dict "name" "restamp-daemon" "namespace" "" "rules" (include "restamp.daemon.clusterRules" $)) $account) }}
{{- include "restamp.grant" (merge (dict "name" "restamp-daemon-election" "namespace" $namespace "rules" (include "restamp.daemon.leaseRules" "restamp-cluster")) $account) }}
{{- end }}
{{- end }}
