{{/*
Object names are fixed: a cluster has one webhook and a namespace one daemon, so a second release should collide.
Named templates that take a dict get the chart's context as `root`.
*/}}

{{/* Takes `component`. */}}
{{- define "restamp.selector" -}}
app.kubernetes.io/name: restamp
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{/* The body of `metadata`. Takes `name` and `component`, and optionally `namespace` and `labels`. */}}
{{- define "restamp.metadata" -}}
name: {{ .name }}
{{- with .namespace }}
namespace: {{ . | quote }}
{{- end }}
labels:
  {{- include "restamp.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
  {{- with .labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "restamp.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{/* The enabled kinds, as a JSON object from API group to resources. */}}
{{- define "restamp.resourcesByGroup" -}}
{{- $groups := dict }}
{{- range $key, $kind := .Values.kinds }}
{{- if $kind.enabled }}
{{- $_ := set $groups $kind.group (append (get $groups $kind.group | default list) ($kind.resource | default $key)) }}
{{- end }}
{{- end }}
{{- toJson $groups }}
{{- end }}

{{/* The namespaces that run a daemon, as a JSON list. */}}
{{- define "restamp.daemonNamespaces" -}}
{{- if .Values.daemon.enabled }}{{ .Values.namespaces | default (list .Release.Namespace) | toJson }}{{ else }}[]{{ end }}
{{- end }}

{{/*
Every set of pods in the release, as a JSON list of {role, component, namespace} and perhaps `shard`. The role is webhook
or daemon. A shard's pods have a component of their own, or the first daemon's selector would take them too.
*/}}
{{- define "restamp.instances" -}}
{{- $instances := list }}
{{- if .Values.webhook.enabled }}
{{- $instances = append $instances (dict "role" "webhook" "component" "webhook" "namespace" .Release.Namespace) }}
{{- end }}
{{- range $namespace := include "restamp.daemonNamespaces" . | fromJsonArray }}
{{- $instances = append $instances (dict "role" "daemon" "component" "daemon" "namespace" $namespace) }}
{{- range $.Values.daemon.shards }}
{{- $instances = append $instances (dict "role" "daemon" "component" (print "daemon-" .name) "namespace" $namespace "shard" .name) }}
{{- end }}
{{- end }}
{{- toJson $instances }}
{{- end }}

{{/* The flags that name the kinds, each after a line break. */}}
{{- define "restamp.kindArgs" -}}
{{- range $key, $kind := .Values.kinds }}
{{- if and $kind.enabled $kind.kind }}
- --custom-kind={{ $kind.group }}/{{ $kind.kind }}={{ $kind.template }}
{{- else if not (or $kind.enabled $kind.kind) }}
- --disable-kind={{ $kind.resource | default $key }}.{{ $kind.group }}
{{- end }}
{{- end }}
{{- end }}

{{/* Flags on which the webhook and the daemon must agree. */}}
{{- define "restamp.sharedArgs" -}}
- --unlabelled-namespaces={{ .Values.unlabelledNamespaces }}
- --log-level={{ .Values.log.level }}
- --log-format={{ .Values.log.format }}
{{- include "restamp.kindArgs" . }}
{{- if not .Values.pinning.enabled }}
- --pinning=false
{{- else if .Values.pinning.secrets }}
- --pin-secrets
{{- end }}
{{- if not .Values.checks.commands }}
- --no-check-pods
{{- end }}
{{- range .Values.ignoreSources }}
- --ignore-sources={{ . }}
{{- end }}
{{- with .Values.sharedArgs }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/*
The only path at which the webhook answers. Where Helm can see the cluster it is random, and is kept from one upgrade to
the next. `helm template` must give the same each time, so it cannot make one up.
*/}}
{{- define "restamp.webhook.path" -}}
{{- $webhook := .Values.webhook }}
{{- if not $webhook.path }}
{{- $path := "/mutate" }}
{{- if lookup "v1" "Namespace" "" "kube-system" }}
{{- $path = printf "/mutate/%s" (randAlphaNum 32 | lower) }}
{{- range (lookup "admissionregistration.k8s.io/v1" "MutatingWebhookConfiguration" "" "restamp").webhooks }}
{{- $present := dig "clientConfig" "service" "path" "" . }}
{{- if hasPrefix "/mutate/" $present }}
{{- $path = $present }}
{{- end }}
{{- end }}
{{- end }}
{{- /* Every template that asks must get the same. */}}
{{- $_ := set $webhook "path" $path }}
{{- end }}
{{- $webhook.path }}
{{- end }}

{{/* The resources that are read as sources, with commas between. */}}
{{- define "restamp.sources" -}}
{{ without (list "configmaps" "secrets") (first .Values.ignoreSources) | join ", " }}
{{- end }}

{{/* The resources that pinning makes copies of, with commas between. Empty if there are none.
Pinning needs a webhook, which for a namespace's own daemon may be another release's. */}}
{{- define "restamp.copies" -}}
{{- if and .Values.pinning.enabled (or .Values.webhook.enabled .Values.namespaces) (not .Values.daemon.dryRun) -}}
{{ without (ternary (list "configmaps" "secrets") (list "configmaps") (not (empty .Values.pinning.secrets))) (first .Values.ignoreSources) | join ", " }}
{{- end }}
{{- end }}

{{/*
A role and its binding: in `namespace`, or cluster-wide if that is empty.
Takes `name`, `rules`, and the account as `component` and `accountNamespace`.
*/}}
{{- define "restamp.grant" -}}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- include "restamp.metadata" . | nindent 2 }}
rules:
  {{- .rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include "restamp.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .name }}
subjects:
  - kind: ServiceAccount
    name: restamp-{{ .component }}
    {{- if ne .accountNamespace .namespace }}
    namespace: {{ .accountNamespace | quote }}
    {{- end }}
{{- end }}

{{/* The newest API version in which the cluster serves MutatingAdmissionPolicy. Empty if there is none. */}}
{{- define "restamp.mutatingPolicyVersion" -}}
{{- $served := "" }}
{{- range list "admissionregistration.k8s.io/v1beta1" "admissionregistration.k8s.io/v1" }}
{{- if $.Capabilities.APIVersions.Has (printf "%s/MutatingAdmissionPolicy" .) }}
{{- $served = . }}
{{- end }}
{{- end }}
{{- $served }}
{{- end }}
