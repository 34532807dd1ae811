{{/*
An account, a Deployment and its disruption budget.
Takes `component`, `namespace` and `args` (YAML), and optionally the lists `env`, `ports`, `volumes` and `volumeMounts`.
A shard gives `role` and `shard` too, as in restamp.instances, and shares the first daemon's account.
*/}}
{{- define "restamp.deployment" -}}
{{- $all := .root.Values }}
{{- $role := .role | default .component }}
{{- $values := get $all $role }}
{{- $name := printf "restamp-%s" .component }}
{{- $metadata := include "restamp.metadata" (merge (dict "name" $name "component" $role) (pick . "root" "namespace")) }}
{{- if not .shard }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- $metadata | nindent 2 }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- $metadata | nindent 2 }}
  annotations:
    # restamp reloads its own files, and needs no restart for them.
    restamp.dev/enabled: "false"
spec:
  replicas: {{ $values.replicas }}
  revisionHistoryLimit: 3
  strategy:
    {{- if $values.hostNetwork }}
    # A surge pod may find no node with the ports free.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
    {{- else }}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  selector:
    matchLabels:
      {{- include "restamp.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "restamp.selector" . | nindent 8 }}
        {{- with $values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with $values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: restamp-{{ $role }}
      # A Service named restamp would otherwise add RESTAMP_* variables, which are read as flags.
      enableServiceLinks: false
      {{- if $values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      # Windows nodes are often not tainted.
      nodeSelector:
        {{- merge (dict) ($values.nodeSelector | default dict) (dict "kubernetes.io/os" "linux") | toYaml | nindent 8 }}
      {{- range $field := list "priorityClassName" "tolerations" "affinity" }}
      {{- with get $values $field }}
      {{- toYaml (dict $field .) | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with $all.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if and $values.topologySpreadConstraints (gt (int $values.replicas) 1) }}
      {{- $ours := dict "labelSelector" (dict "matchLabels" (include "restamp.selector" . | fromYaml)) }}
      topologySpreadConstraints:
        {{- range $values.topologySpreadConstraints }}
        {{- merge (deepCopy .) $ours | list | toYaml | nindent 8 }}
        {{- end }}
      {{- end }}
      securityContext:
        {{- toYaml $all.podSecurityContext | nindent 8 }}
      containers:
        - name: {{ $role }}
          image: {{ include "restamp.image" .root | quote }}
          imagePullPolicy: {{ $all.image.pullPolicy }}
          args:
            - {{ $role }}
            {{- .args | trim | nindent 12 }}
            {{- with .shard }}
            - --shard={{ . }}
            {{- end }}
            - --admin-listen=:{{ $values.adminPort }}
            {{- include "restamp.sharedArgs" .root | nindent 12 }}
            {{- with $values.extraArgs }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}
            {{- with concat (.env | default list) $values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            {{- append (.ports | default list) (dict "name" "admin" "containerPort" $values.adminPort) | toYaml | nindent 12 }}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 20
            timeoutSeconds: 5
          resources:
            {{- toYaml $values.resources | nindent 12 }}
          securityContext:
            {{- toYaml $all.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with concat (.volumeMounts | default list) $values.extraVolumeMounts }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with concat (.volumes | default list) $values.extraVolumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- if gt (int $values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- $metadata | nindent 2 }}
spec:
  maxUnavailable: 1
  # A broken restamp must not hold up a node drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "restamp.selector" . | nindent 6 }}
{{- end }}
{{- end }}
