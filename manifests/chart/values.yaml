image:
  # No image is published: build the Dockerfile, push it, and name it here.
  repository: localhost/restamp
  # Empty means the chart's appVersion.
  tag: ""
  # sha256:..., which wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Empty: one daemon serves every labelled namespace.
# A list: each gets a daemon of its own, and nothing can read a Secret outside them. They must exist.
namespaces: []

# What a namespace without the restamp.dev/enabled label gets: ignore, annotated or all.
unlabelledNamespaces: ignore

# Kinds of source to leave alone: secrets or configmaps. restamp then gets no permission to read them.
ignoreSources: []

# Follow rotations of the Secrets Store CSI driver.
secretsStoreCSI: false

gitops:
  # Permission to read Argo CD's and Flux's objects, so that a restart waits while one of them is applying.
  waitForSyncs: true

# Pods read immutable copies of their config. A change that fails a check is held, and one that breaks them is rolled back.
pinning:
  # Lets the webhook create ConfigMaps, and the daemon create, patch and delete them, list ReplicaSets and evict pods.
  # From Kubernetes 1.30, an admission policy confines those writes to restamp's copies. Where MutatingAdmissionPolicy
  # is served, a second policy pins new pods without the webhook. Copies count against quotas.
  # With no webhook, pods read live config.
  enabled: true
  # The same for Secrets, of which only those annotated restamp.dev/pin: "true" are copied.
  secrets: false

checks:
  # Judges a change by what the new pods log, and quotes the masked error of a failure. It lets the daemon read pods' logs.
  logs: true
  # Lets the daemon create and delete pods, in which it runs restamp.dev/check commands.
  commands: false
  # What has the standard request metrics, and answers restamp.dev/healthy-if.
  # Whoever can annotate a workload can probe any series that the daemon may query.
  prometheus:
    url: ""
    # For the header X-Scope-OrgID.
    tenant: ""
    # A Secret beside the daemon whose key `token` is a bearer token.
    tokenSecret: ""
    # A ConfigMap beside the daemon whose key `ca.crt` signs the server's certificate.
    caConfigMap: ""

# The workload kinds. Permissions, webhook rules and flags all come from here, so a kind that is off gets none.
# `resource` defaults to the key, and `rules` are what the daemon needs beyond reading and patching the kind.
# A kind of your own needs `kind` and `template` too:
#   apps: {enabled: true, group: example.com, kind: App, template: spec.template}
kinds:
  deployments: {enabled: true, group: apps}
  statefulsets: {enabled: true, group: apps}
  daemonsets: {enabled: true, group: apps}
  cronjobs:
    enabled: false
    group: batch
    rules: [{apiGroups: [batch], resources: [jobs], verbs: [create, list]}]
  jobs:
    enabled: false
    group: batch
    rules: [{apiGroups: [batch], resources: [jobs], verbs: [create, delete]}]
  rollouts:
    enabled: false
    group: argoproj.io
    rules: [{apiGroups: [apps], resources: [replicasets], verbs: [list]}]
  clonesets: {enabled: false, group: apps.kruise.io}
  kruise-statefulsets: {enabled: false, group: apps.kruise.io, resource: statefulsets}
  kruise-daemonsets: {enabled: false, group: apps.kruise.io, resource: daemonsets}
  deploymentconfigs: {enabled: false, group: apps.openshift.io}
  knative-services: {enabled: false, group: serving.knative.dev, resource: services}
  scaledjobs: {enabled: false, group: keda.sh}

# Flags for both the webhook and the daemon, which must agree on them, such as --namespace-selector.
sharedArgs: []

log:
  level: info
  # text or json.
  format: text

webhook:
  enabled: true
  replicas: 2
  # How long a write can wait for a webhook that hangs. Its reads get a second less. A new pod waits a third as long.
  timeoutSeconds: 3
  # The only path at which the webhook answers, which keeps other pods from posting reviews. If it is empty, `helm install`
  # makes up a random one. `helm template`, as Argo CD runs it, cannot: give it /mutate/ and 32 random small letters.
  path: ""
  # Never sent to the webhook. kube-system, kube-node-lease and the release's namespace are always added.
  excludeNamespaces: []
  certificate:
    # self-managed: the replicas share a CA and renew it.
    # cert-manager: the chart adds an Issuer and Certificates.
    # secret: you supply the Secret restamp-webhook-tls, as certs/own-ca does.
    source: self-managed
    # self-managed: how long each CA lasts. It is replaced after two thirds of this.
    caLifetime: 8760h
    # cert-manager: an issuer of yours ({kind, name}), in place of a CA made for the purpose.
    issuerRef: {}
    # secret: the PEM certificate of your CA. Leave it empty if something else sets caBundle.
    caBundle: ""
  # A ConfigMap whose ca.crt signs the API server's client certificate. If set, other callers are refused.
  clientCAConfigMap: ""
  port: 8443
  adminPort: 9090
  # For a control plane that cannot reach pod addresses. Both ports must then be free on the nodes.
  hostNetwork: false
  resources:
    requests: {cpu: 10m, memory: 16Mi}
    limits: {memory: 128Mi}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  podAnnotations: {}
  podLabels: {}
  priorityClassName: ""
  # The chart adds kubernetes.io/os: linux.
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # The chart fills in labelSelector.
  topologySpreadConstraints:
    - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway, matchLabelKeys: [pod-template-hash]}
    - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway, matchLabelKeys: [pod-template-hash]}

# The container that the webhook adds to pods with restamp.dev/reload or restamp.dev/watch-files.
sidecar:
  # false adds none, and takes away the daemon's right to annotate pods.
  enabled: true
  # Empty means restamp's own image. Your apps' namespaces must be able to pull it.
  image: ""
  # Empty leaves the webhook's own defaults, which keep a pod's QoS class Guaranteed if it is.
  resources: {}

daemon:
  enabled: true
  # One leads. The others stand by with a warm index.
  replicas: 2
  # More daemons, each for the namespaces that match its selector: [{name: gold, namespaceSelector: tier=gold}].
  # The first match counts, and restamp-daemon serves the rest. All have the settings below.
  shards: []
  # Empty values leave the daemon's own defaults.
  debounce: ""
  maxWait: ""
  minInterval: ""
  maxConcurrent: null
  soak: ""
  failureWindow: ""
  rolloutTimeout: ""
  reloadTimeout: ""
  checkTimeout: ""
  history:
    # How many deliveries of each workload keep their config, for `restamp undo`. 0 turns that off.
    limit: 5
    # Also copy the Secret keys that workloads read, into Secrets. The daemon may then create and patch any Secret.
    secrets: false
  # Only log what it would do, with no permission to write. See values-observe.yaml.
  dryRun: false
  # Permission to evict pods and to patch ReplicaSets, which the evict strategy needs. pinning.enabled grants the first too.
  evictPods: true
  # Permission to delete pods. A StatefulSet's pod that a bad config left unready is otherwise never replaced.
  deleteStuckPods: true
  # Volumes that workloads can subscribe to as mount/NAME, such as {certs: {csi: {...}}}. Needs `namespaces`.
  mounts: {}
  adminPort: 9090
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  podAnnotations: {}
  podLabels: {}
  priorityClassName: ""
  # The chart adds kubernetes.io/os: linux.
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints:
    - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway, matchLabelKeys: [pod-template-hash]}
    - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway, matchLabelKeys: [pod-template-hash]}

# The image runs as 65532. No user is named here, so that OpenShift can assign its own.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

networkPolicy:
  enabled: false
  # NetworkPolicy peers that may call the webhook: your API servers, usually as ipBlocks. Required if enabled.
  webhookFrom: []
  # Peers that may scrape /metrics. Empty means nobody.
  metricsFrom: []
  # NetworkPolicy egress rules. Empty leaves egress open. They must allow the API server.
  egress: []

monitoring:
  # These two need the Prometheus Operator's CRDs. Their labels are what your Prometheus selects by.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
    # Where your copy of the directory docs can be read. Each alert links to its entry in runbook.md there.
    docsUrl: docs
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
