{{- define "restamp.daemon.args" -}}
{{- if .Values.namespaces }}
- --namespace=$(POD_NAMESPACE)
{{- else }}
- --all-namespaces
{{- end }}
- --leader-elect
{{- range $value := list "debounce" "maxWait" "minInterval" }}
{{- with get $.Values.daemon $value }}
- --{{ kebabcase $value }}={{ . }}
{{- end }}
{{- end }}
{{- end }}

{{- $args := include "restamp.daemon.args" . }}
{{- range include "restamp.daemonNamespaces" . | fromJsonArray }}
{{- include "restamp.deployment" (dict "root" $ "component" "daemon" "namespace" . "args" $args) }}
{{- end }}
