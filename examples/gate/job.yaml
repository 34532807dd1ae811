# restamp's release gate for Argo CD and Flux. Copy this beside an app's manifests, and set the image and the selector.
# docs/deploy-tools.md has the rest.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: restamp-gate
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: restamp-gate
rules:
  - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [get, list]}
  - {apiGroups: [batch], resources: [cronjobs, jobs], verbs: [list]}
  - {apiGroups: [""], resources: [pods, events], verbs: [list]}
  - {apiGroups: [""], resources: [configmaps, namespaces], verbs: [get]}
  # If the workloads read Secrets, name those here beside restamp-key.
  # - {apiGroups: [""], resources: [secrets], verbs: [get], resourceNames: [restamp-key, db]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: restamp-gate
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: restamp-gate}
subjects:
  - {kind: ServiceAccount, name: restamp-gate}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: restamp-gate
  annotations:
    argocd.argoproj.io/hook: PostSync
    argocd.argoproj.io/hook-delete-policy: BeforeHookCreation
    kustomize.toolkit.fluxcd.io/force: enabled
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
      serviceAccountName: restamp-gate
      restartPolicy: Never
      # It has nothing to finish, and its replacement waits until it is gone.
      terminationGracePeriodSeconds: 1
      nodeSelector: {kubernetes.io/os: linux}
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: gate
          image: YOUR-REGISTRY/restamp:0.2.0
          args: [gate, --selector=app.kubernetes.io/part-of=shop, --timeout=4m]
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {requests: {cpu: 10m, memory: 32Mi}, limits: {memory: 128Mi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
      # Nothing mounts this. Under Flux, its generated name makes a new Job for each commit.
      volumes:
        - {name: trigger, secret: {secretName: restamp-gate-trigger, optional: true}}
