{{/* What a daemon needs wherever it serves. */}}
{{- define "restamp.daemon.rules" }}
- apiGroups: [""]
  resources: [{{ include "restamp.sources" . }}]
  verbs: [get, list, watch]
# In a Role, this covers the Role's own namespace only.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get]
{{- range $group, $resources := include "restamp.resourcesByGroup" . | fromJson }}
- apiGroups: [{{ $group | quote }}]
  resources: [{{ join ", " $resources }}]
  verbs: [{{ ternary "list, watch" "get, list, watch, patch" $.Values.daemon.dryRun }}]
{{- end }}
# To see whether a restart's new pods fail.
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
{{- if .Values.secretsStoreCSI }}
- apiGroups: [secrets-store.csi.x-k8s.io]
  resources: [secretproviderclasspodstatuses]
  verbs: [list, watch]
{{- end }}
{{- if .Values.gitops.waitForSyncs }}
- apiGroups: [argoproj.io]
  resources: [applications]
  {{- /* A tracking id does not name Argo CD's own namespace, so the Application is searched for. */}}
  verbs: [{{ if .Values.namespaces }}get{{ else }}get, list{{ end }}]
- apiGroups: [kustomize.toolkit.fluxcd.io]
  resources: [kustomizations]
  verbs: [get]
- apiGroups: [helm.toolkit.fluxcd.io]
  resources: [helmreleases]
  verbs: [get]
{{- end }}
{{- if not .Values.daemon.dryRun }}
{{- if .Values.checks.logs }}
# To compare what new pods log with what the old ones did.
- apiGroups: [""]
  resources: [pods/log]
  verbs: [get]
{{- end }}
{{- include "restamp.daemon.writeRules" . }}
{{- end }}
{{- end }}

{{- define "restamp.daemon.writeRules" }}
{{- if .Values.sidecar.enabled }}
# To annotate pods so that kubelet updates their files at once.
- apiGroups: [""]
  resources: [pods]
  verbs: [patch]
{{- end }}
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- if not (has "secrets" .Values.ignoreSources) }}
# Server-side apply names the object, so even its creation is limited to this one Secret.
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [restamp-key]
  verbs: [create, patch]
{{- end }}
{{- if .Values.daemon.history.limit }}
- apiGroups: [apps]
  resources: [controllerrevisions]
  verbs: [list, create, patch, delete]
{{- if and .Values.daemon.history.secrets (not (has "secrets" .Values.ignoreSources)) }}
# Snapshots are named after their content, so no resourceNames can cover them.
- apiGroups: [""]
  resources: [secrets]
  verbs: [create, patch]
{{- end }}
{{- end }}
{{- with include "restamp.copies" . }}
# Copies are named after their content, so the policy restamp-copies confines this in place of resourceNames.
- apiGroups: [""]
  resources: [{{ . }}]
  verbs: [create, patch, delete]
# To see which copies a revision still names.
- apiGroups: [apps]
  resources: [replicasets, controllerrevisions]
  verbs: [list]
# To leave room in quotas.
- apiGroups: [""]
  resources: [resourcequotas]
  verbs: [list, watch]
{{- end }}
{{- if or .Values.daemon.evictPods (include "restamp.copies" .) }}
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
{{- end }}
{{- if and .Values.daemon.evictPods .Values.kinds.deployments.enabled }}
# To have a Deployment start a new pod before its only one goes.
- apiGroups: [apps]
  resources: [replicasets]
  verbs: [list, patch]
{{- end }}
{{- if .Values.checks.commands }}
# To run restamp.dev/check commands.
- apiGroups: [""]
  resources: [pods]
  verbs: [create, delete]
{{- end }}
{{- if .Values.daemon.deleteStuckPods }}
- apiGroups: [""]
  resources: [pods]
  verbs: [delete]
{{- end }}
{{- range .Values.kinds }}
{{- if and .enabled .rules }}
{{ toYaml .rules }}
{{- end }}
{{- end }}
{{- end }}

{{/* Holding the Leases of the given names, with commas between. */}}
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
{{- if not .Values.daemon.dryRun }}
{{- include "restamp.daemon.leaseRules" "restamp" }}
{{- end }}
{{- end }}

{{- define "restamp.daemon.clusterRules" }}
{{- include "restamp.daemon.rules" . }}
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list, watch]
# To learn of new kinds of workload without polling.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [list, watch]
- apiGroups: [apiregistration.k8s.io]
  resources: [apiservices]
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
{{- if not $.Values.daemon.dryRun }}
{{- $leases := list "restamp-cluster" }}
{{- range $.Values.daemon.shards }}
{{- $leases = append $leases (print "restamp-cluster-" .name) }}
{{- end }}
{{- include "restamp.grant" (merge (dict "name" "restamp-daemon-election" "namespace" $namespace "rules" (include "restamp.daemon.leaseRules" (join ", " $leases))) $account) }}
{{- end }}
{{- end }}
{{- end }}
