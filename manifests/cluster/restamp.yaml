# Generated from manifests/chart by manifests/generate. Edit the chart, not this file.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: restamp-daemon
  namespace: "restamp"
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.2.0"
spec:
  maxUnavailable: 1
  # A broken restamp must not hold up a node drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: restamp
      app.kubernetes.io/component: daemon
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: restamp-webhook
  namespace: "restamp"
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.2.0"
spec:
  maxUnavailable: 1
  # A broken restamp must not hold up a node drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: restamp
      app.kubernetes.io/component: webhook
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: restamp-daemon
  namespace: "restamp"
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.2.0"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: restamp-webhook
  namespace: "restamp"
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.2.0"
---
# The webhook fills this in. With no data here, applying it again changes nothing.
apiVersion: v1
kind: Secret
metadata:
  name: restamp-webhook-ca
  namespace: "restamp"
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.2.0"
type: Opaque
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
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
  - apiGroups: [argoproj.io]
    resources: [applications]
    verbs: [get, list]
  - apiGroups: [kustomize.toolkit.fluxcd.io]
    resources: [kustomizations]
    verbs: [get]
  - apiGroups: [helm.toolkit.fluxcd.io]
    resources: [helmreleases]
    verbs: [get]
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
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [list, create, patch, delete]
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: restamp-webhook
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.2.0"
rules:
  # No list or watch of sources: the webhook reads only what the workload under review names.
  - apiGroups: [""]
    resources: [namespaces, configmaps, secrets]
    verbs: [get]
  # Copies are named after their content, so the policy restamp-copies confines this in place of resourceNames.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  # To leave room in quotas.
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list]
  # A workload that was there before restamp has its pins in its record, and so is a rollout that must wait.
  - apiGroups: [apps]
    resources: [daemonsets, deployments, statefulsets]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: restamp-webhook-ca
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [restamp]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: restamp-daemon
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.2.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: restamp-daemon
subjects:
  - kind: ServiceAccount
    name: restamp-daemon
    namespace: "restamp"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: restamp-webhook
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.2.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: restamp-webhook
subjects:
  - kind: ServiceAccount
    name: restamp-webhook
    namespace: "restamp"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: restamp-webhook-ca
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.2.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: restamp-webhook-ca
subjects:
  - kind: ServiceAccount
    name: restamp-webhook
    namespace: "restamp"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: restamp-daemon-election
  namespace: "restamp"
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [restamp-cluster]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: restamp-webhook-ca
  namespace: "restamp"
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [restamp-webhook-ca]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: restamp-daemon-election
  namespace: "restamp"
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.2.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: restamp-daemon-election
subjects:
  - kind: ServiceAccount
    name: restamp-daemon
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: restamp-webhook-ca
  namespace: "restamp"
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.2.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: restamp-webhook-ca
subjects:
  - kind: ServiceAccount
    name: restamp-webhook
---
apiVersion: v1
kind: Service
metadata:
  name: restamp-webhook
  namespace: "restamp"
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.2.0"
spec:
  selector:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/component: webhook
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: restamp-daemon
  namespace: "restamp"
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.2.0"
  annotations:
    # restamp reloads its own files, and needs no restart for them.
    restamp.dev/enabled: "false"
spec:
  replicas: 2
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
      topologySpreadConstraints:
        - labelSelector:
            matchLabels:
              app.kubernetes.io/component: daemon
              app.kubernetes.io/name: restamp
          matchLabelKeys:
          - pod-template-hash
          maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
        - labelSelector:
            matchLabels:
              app.kubernetes.io/component: daemon
              app.kubernetes.io/name: restamp
          matchLabelKeys:
          - pod-template-hash
          maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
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
            - --all-namespaces
            - --leader-elect
            - --history-limit=5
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
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: restamp-webhook
  namespace: "restamp"
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.2.0"
  annotations:
    # restamp reloads its own files, and needs no restart for them.
    restamp.dev/enabled: "false"
spec:
  replicas: 2
  revisionHistoryLimit: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: restamp
      app.kubernetes.io/component: webhook
  template:
    metadata:
      labels:
        app.kubernetes.io/name: restamp
        app.kubernetes.io/component: webhook
    spec:
      serviceAccountName: restamp-webhook
      # A Service named restamp would otherwise add RESTAMP_* variables, which are read as flags.
      enableServiceLinks: false
      # Windows nodes are often not tainted.
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
        - labelSelector:
            matchLabels:
              app.kubernetes.io/component: webhook
              app.kubernetes.io/name: restamp
          matchLabelKeys:
          - pod-template-hash
          maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
        - labelSelector:
            matchLabels:
              app.kubernetes.io/component: webhook
              app.kubernetes.io/name: restamp
          matchLabelKeys:
          - pod-template-hash
          maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: webhook
          image: "localhost/restamp:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - webhook
            - --tls-secret=restamp-webhook-ca
            - --registration=restamp
            - --ca-lifetime=8760h
            - --listen=:8443
            - --review-path=/mutate
            - --deadline=2s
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
            - name: RESTAMP_SIDECAR_IMAGE
              value: localhost/restamp:0.2.0
          ports:
            - containerPort: 8443
              name: https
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
              memory: 128Mi
            requests:
              cpu: 10m
              memory: 16Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: restamp
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.2.0"
  annotations:
    # AKS would otherwise rewrite namespaceSelector, which deploy tools see as a conflict or as drift.
    admissions.enforcer/disabled: "true"
webhooks:
  - name: workloads.restamp.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    timeoutSeconds: 3
    # Nobody's write fails because restamp is down. The daemon catches up.
    failurePolicy: Ignore
    # A later webhook may add a container that reads config.
    reinvocationPolicy: IfNeeded
    matchPolicy: Equivalent
    clientConfig:
      service:
        name: restamp-webhook
        namespace: "restamp"
        path: /mutate
        port: 443
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","kube-node-lease","restamp"]
        - key: restamp.dev/enabled
          operator: Exists
        - key: restamp.dev/enabled
          operator: NotIn
          values: ["false"]
        # The namespaces that AKS keeps for itself.
        - key: kubernetes.azure.com/managedby
          operator: NotIn
          values: [aks]
    matchConditions:
      # The webhook would let these pass, so the daemon need not wait for it.
      - name: not-from-restamp
        expression: request.operation != 'UPDATE' || !has(request.options.fieldManager) || request.options.fieldManager != 'restamp'
    rules:
      - apiGroups: ["apps"]
        apiVersions: ["*"]
        resources: [daemonsets, deployments, statefulsets]
        operations: [CREATE, UPDATE]
        scope: Namespaced
  - name: pods.restamp.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    # A controller makes pods in batches that double, and a webhook that hangs costs each batch this long.
    timeoutSeconds: 1
    # Nobody's write fails because restamp is down. The daemon catches up.
    failurePolicy: Ignore
    # A later webhook may add a container that reads config.
    reinvocationPolicy: IfNeeded
    matchPolicy: Equivalent
    clientConfig:
      service:
        name: restamp-webhook
        namespace: "restamp"
        path: /mutate
        port: 443
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","kube-node-lease","restamp"]
        - key: restamp.dev/enabled
          operator: Exists
        - key: restamp.dev/enabled
          operator: NotIn
          values: ["false"]
        # The namespaces that AKS keeps for itself.
        - key: kubernetes.azure.com/managedby
          operator: NotIn
          values: [aks]
    matchConditions:
      # No other pod waits for the webhook.
      - name: has-work-for-restamp
        expression: >-
          has(object.metadata.annotations) &&
          ('restamp.dev/reload' in object.metadata.annotations || 'restamp.dev/watch-files' in object.metadata.annotations) ||
          (has(object.metadata.annotations) && 'restamp.dev/pins' in object.metadata.annotations ? true :
          has(object.metadata.ownerReferences) && object.metadata.ownerReferences.exists(owner, owner.apiVersion == 'apps/v1') &&
          (has(object.spec.volumes) && object.spec.volumes.exists(volume,
          has(volume.configMap) || has(volume.secret) || has(volume.projected) && !volume.name.startsWith('kube-api-access-')) ||
          (object.spec.containers + (has(object.spec.initContainers) ? object.spec.initContainers : [])).exists(container,
          has(container.envFrom) || has(container.env) && container.env.exists(variable,
          has(variable.valueFrom) && (has(variable.valueFrom.configMapKeyRef) || has(variable.valueFrom.secretKeyRef))))))
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
        scope: Namespaced
  # A config release waits for its turn because this refuses the controller's first step. So no wait outlives restamp.
  - name: rollouts.restamp.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 3
    # Nobody's write fails because restamp is down. The daemon catches up.
    failurePolicy: Ignore
    # A later webhook may add a container that reads config.
    reinvocationPolicy: IfNeeded
    matchPolicy: Equivalent
    clientConfig:
      service:
        name: restamp-webhook
        namespace: "restamp"
        path: /mutate
        port: 443
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","kube-node-lease","restamp"]
        - key: restamp.dev/enabled
          operator: Exists
        - key: restamp.dev/enabled
          operator: NotIn
          values: ["false"]
        # The namespaces that AKS keeps for itself.
        - key: kubernetes.azure.com/managedby
          operator: NotIn
          values: [aks]
    matchConditions:
      # A new ReplicaSet has its Deployment's annotations. Under Recreate the old one is emptied before that is made.
      - name: replica-set-begins-a-rollout
        expression: >-
          request.operation == 'DELETE' ||
          has(object.metadata.annotations) && 'restamp.dev/applied' in object.metadata.annotations &&
          object.metadata.annotations['restamp.dev/applied'].contains('"deferral"') ||
          request.operation == 'UPDATE' && object.spec.replicas == 0 && oldObject.spec.replicas > 0
      # People's tools, kubelet and the garbage collector send these options, and never wait for the webhook.
      - name: set-deletes-its-pod
        expression: >-
          request.operation != 'DELETE' ||
          !has(request.options.propagationPolicy) && !has(request.options.preconditions) &&
          has(oldObject.metadata.ownerReferences) &&
          oldObject.metadata.ownerReferences.exists(owner, owner.kind in ['StatefulSet', 'DaemonSet'])
    rules:
      - apiGroups: [apps]
        apiVersions: [v1]
        resources: [replicasets]
        operations: [CREATE, UPDATE]
        scope: Namespaced
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [DELETE]
        scope: Namespaced
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: restamp-copies
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  # The API server takes this as one value. With its defaults left out, every apply would see a difference or a conflict.
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [configmaps]
        operations: [CREATE, UPDATE, DELETE]
        scope: Namespaced
  matchConditions:
    # That includes the daemons which teams install in their own namespaces.
    - name: from-restamp
      expression: |-
        request.userInfo.username == 'system:serviceaccount:restamp:restamp-webhook' || request.userInfo.username.matches('^system:serviceaccount:[^:]+:restamp-daemon$')
  variables:
    # An update has to find a copy and leave one.
    - name: objects
      expression: |-
        (request.operation == 'DELETE' ? [] : [dyn(object)]) + (request.operation == 'CREATE' ? [] : [dyn(oldObject)])
    # Kubernetes fills a Secret of another type with a service account's token.
    - name: harmlessType
      expression: variables.objects.all(each, each.?type.orValue('Opaque') in ['Opaque', 'restamp.dev/snapshot'])
    - name: isCopy
      expression: |-
        variables.objects.all(each,
          each.metadata.name.matches('^restamp-pin-([a-z0-9-]{1,31}-)?[0-9a-f]{32}$')
          && (each.?immutable.orValue(false) || each.metadata.?annotations[?'restamp.dev/holds'].hasValue())
          && each.metadata.?labels[?'app.kubernetes.io/managed-by'].orValue('') == 'restamp'
          && each.metadata.?labels[?'restamp.dev/copy'].orValue('') == 'true')
    # The Secrets that restamp writes without pinning too.
    - name: isOwnSecret
      expression: |-
        request.resource.resource == 'secrets' && request.operation != 'DELETE' &&
        (request.userInfo.username == 'system:serviceaccount:restamp:restamp-webhook'
          ? request.operation == 'UPDATE' && object.metadata.name == 'restamp-webhook-ca'
          : object.metadata.name == 'restamp-key')
  validations:
    - expression: variables.harmlessType && (variables.isCopy || variables.isOwnSecret)
      reason: Forbidden
      message: restamp may write only its own copies, named restamp-pin-SOURCE-DIGEST
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: restamp-copies
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: restamp-copies
  validationActions: [Deny]
