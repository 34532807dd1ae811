# Generated from manifests/chart by manifests/generate. Edit the chart, not this file.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: restamp-daemon
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.2.0"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: restamp-daemon
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [get, list, watch]
  # In a Role, this covers the Role's own namespace only.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: ["apps"]
    resources: [daemonsets, deployments, statefulsets]
    verbs: [get, list, watch, patch]
  # To see whether a restart's new pods fail.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # To compare what new pods log with what the old ones did.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # To annotate pods so that kubelet updates their files at once.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # Server-side apply names the object, so even its creation is limited to this one Secret.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [restamp-key]
    verbs: [create, patch]
  # Copies are named after their content, so the policy restamp-copies confines this in place of resourceNames.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, patch, delete]
  # To see which copies a revision still names.
  - apiGroups: [apps]
    resources: [replicasets, controllerrevisions]
    verbs: [list]
  # To leave room in quotas.
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # To have a Deployment start a new pod before its only one goes.
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [list, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [restamp]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: restamp-daemon
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.2.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: restamp-daemon
subjects:
  - kind: ServiceAccount
    name: restamp-daemon
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: restamp-daemon
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.2.0"
  annotations:
    # restamp reloads its own files, and needs no restart for them.
    restamp.dev/enabled: "false"
spec:
  replicas: 1
  revisionHistoryLimit: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: restamp
      app.kubernetes.io/component: daemon
  template:
    metadata:
      labels:
        app.kubernetes.io/name: restamp
        app.kubernetes.io/component: daemon
    spec:
      serviceAccountName: restamp-daemon
      # A Service named restamp would otherwise add RESTAMP_* variables, which are read as flags.
      enableServiceLinks: false
      # Windows nodes are often not tainted.
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: daemon
          image: "localhost/restamp:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - daemon
            - --namespace=$(POD_NAMESPACE)
            - --leader-elect
            - --history-limit=0
            - --admin-listen=:9090
            - --unlabelled-namespaces=ignore
            - --log-level=info
            - --log-format=text
            - --disable-kind=clonesets.apps.kruise.io
            - --disable-kind=cronjobs.batch
            - --disable-kind=deploymentconfigs.apps.openshift.io
            - --disable-kind=jobs.batch
            - --disable-kind=services.serving.knative.dev
            - --disable-kind=daemonsets.apps.kruise.io
            - --disable-kind=statefulsets.apps.kruise.io
            - --disable-kind=rollouts.argoproj.io
            - --disable-kind=scaledjobs.keda.sh
            - --no-check-pods
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}
          ports:
            - containerPort: 9090
              name: admin
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 20
            timeoutSeconds: 5
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
