{{- $monitoring := dict "root" . "name" "restamp" "component" "monitoring" "namespace" .Release.Namespace }}
{{- with .Values.monitoring.serviceMonitor }}
{{- if .enabled }}
{{- $namespaces := list }}
{{- range include "restamp.instances" $ | fromJsonArray }}
{{- $namespaces = append $namespaces .namespace }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "restamp.metadata" (merge (dict "root" $ "name" (printf "restamp-%s-metrics" .component)) .) | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "restamp.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ (get $.Values .component).adminPort }}, targetPort: admin}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "restamp.metadata" (merge (dict "labels" .labels) $monitoring) | nindent 2 }}
spec:
  # The alerts rely on job="restamp".
  jobLabel: app.kubernetes.io/name
  namespaceSelector:
    matchNames: {{ uniq $namespaces | toJson }}
  selector:
    matchLabels:
      app.kubernetes.io/name: restamp
  endpoints:
    - port: metrics
      interval: {{ .interval }}
{{- end }}
{{- end }}

{{- with .Values.monitoring.prometheusRule }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "restamp.metadata" (merge (dict "labels" .labels) $monitoring) | nindent 2 }}
spec:
  {{- $.Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- end }}

{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "restamp.metadata" (merge (dict "name" "restamp-dashboard" "labels" .labels) $monitoring) | nindent 2 }}
data:
  restamp.json: |
    {{- $.Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
