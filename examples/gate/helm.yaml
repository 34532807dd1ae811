{{- /* restamp's release gate. Copy this into a chart's templates, and set restampGate.image. docs/deploy-tools.md has the rest. */}}
{{- $gate := .Values.restampGate | default dict }}
{{- if $gate.image }}
{{- $name := printf "%s-gate" (.Release.Name | trunc 50 | trimSuffix "-") }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
rules:
  - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [get, list]}
  - {apiGroups: [batch], resources: [cronjobs, jobs], verbs: [list]}
  - {apiGroups: [""], resources: [pods, events], verbs: [list]}
  - {apiGroups: [""], resources: [configmaps, namespaces], verbs: [get]}
  {{- with $gate.secrets }}
  - {apiGroups: [""], resources: [secrets], verbs: [get], resourceNames: {{ append . "restamp-key" | toJson }}}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "{{ $name }}"}
subjects:
  - {kind: ServiceAccount, name: "{{ $name }}"}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  annotations:
    helm.sh/hook: post-install,post-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    restamp.dev/enabled: "false"
spec:
  backoffLimit: 0
  # A pod that is evicted or preempted has given no verdict, so another takes its place.
  podFailurePolicy:
    rules:
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}
  template:
    metadata:
      labels:
        # This tells the daemon that the release has been applied, so that neither waits for the other.
        restamp.dev/gate: "true"
        # A mesh's proxy would outlive the gate, and the Job would never end.
        sidecar.istio.io/inject: "false"
        kuma.io/sidecar-injection: disabled
      annotations:
        linkerd.io/inject: disabled
        consul.hashicorp.com/connect-inject: "false"
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      # It has nothing to finish, and its replacement waits until it is gone.
      terminationGracePeriodSeconds: 1
      nodeSelector: {kubernetes.io/os: linux}
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: gate
          image: {{ $gate.image | quote }}
          args:
            - gate
            - --selector=app.kubernetes.io/instance={{ .Release.Name }}
            - --timeout={{ $gate.timeout | default "4m" }}
            {{- range $gate.extraArgs }}
            - {{ quote . }}
            {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {requests: {cpu: 10m, memory: 32Mi}, limits: {memory: 128Mi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
{{- end }}
