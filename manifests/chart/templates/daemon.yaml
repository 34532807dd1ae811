{{- define "restamp.daemon.args" -}}
{{- if .Values.namespaces }}
- --namespace=$(POD_NAMESPACE)
{{- else }}
- --all-namespaces
{{- end }}
- {{ ternary "--dry-run" "--leader-elect" .Values.daemon.dryRun }}
{{- range $value := list "debounce" "maxWait" "minInterval" "maxConcurrent" "soak" }}
{{- $given := index $.Values.daemon $value }}
{{- if not (or (kindIs "invalid" $given) (eq (toString $given) "")) }}
- --{{ kebabcase $value }}={{ $given }}
{{- end }}
{{- end }}
{{- end }}

{{- $args := include "restamp.daemon.args" . }}
{{- range include "restamp.daemonNamespaces" . | fromJsonArray }}
{{- include "restamp.deployment" (dict "root" $ "component" "daemon" "namespace" . "args" $args) }}
{{- end }}
