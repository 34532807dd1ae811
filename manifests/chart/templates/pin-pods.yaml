{{/*
The pod step as an admission policy, so that new pods are pinned without waiting for the webhook. It must do exactly what
src/pin/pins.rs and src/pin/pod.rs do, and tests/cluster/install/pinning/cases.rs tests both.
*/}}

{{- if and .Values.pinning.enabled .Values.webhook.enabled }}
{{- $apiVersion := include "restamp.mutatingPolicyVersion" . }}
{{- /* Each way to read a source: the variable with its holders, its field in a holder, its kind, and its name's field. */}}
{{- $shapes := list
  (list "envFrom" "configMapRef" "configmap" "name")
  (list "envFrom" "secretRef" "secret" "name")
  (list "env" "configMapKeyRef" "configmap" "name")
  (list "env" "secretKeyRef" "secret" "name")
  (list "volumes" "configMap" "configmap" "name")
  (list "volumes" "secret" "secret" "secretName")
  (list "projected" "configMap" "configmap" "name")
  (list "projected" "secret" "secret" "name")
}}
{{- if $apiVersion }}
{{- $metadata := include "restamp.metadata" (dict "root" . "name" "restamp-pin-pods" "component" "webhook") }}
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicy
metadata:
  {{- $metadata | nindent 2 }}
spec:
  # Anybody can edit the pins, and no pod may fail for that.
  failurePolicy: Ignore
  # A webhook may add a container that reads config.
  reinvocationPolicy: IfNeeded
  matchConstraints:
    matchPolicy: Equivalent
    {{- include "restamp.namespaceSelector" . | nindent 4 }}
    objectSelector: {}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
        scope: Namespaced
  matchConditions:
    - name: has-pins
      expression: has(object.metadata.annotations) && 'restamp.dev/pins' in object.metadata.annotations
  variables:
    - name: entries
      expression: object.metadata.annotations['restamp.dev/pins'].split(',')
    # A source's name has at most 253 characters. The cluster's CAs, the sidecar's key and copies cannot be pinned.
    - name: valid
      expression: >-
        variables.entries.size() <= 500 && variables.entries.all(entry,
          entry.matches('^(configmap|secret)/[a-z0-9]+(([.]|-+)[a-z0-9]+)*=([a-z0-9-]{1,31}-)?[0-9a-f]{32}$')
          && entry.indexOf('=') - entry.indexOf('/') <= 254
          && !entry.contains('/restamp-pin-')
          && !(entry.split('=')[0] in ['configmap/kube-root-ca.crt', 'configmap/openshift-service-ca.crt', 'secret/restamp-key']))
    # From each source to its copy. A source that is listed twice is an error here, which leaves the pod as it came.
    - name: copies
      expression: >-
        variables.entries.transformMapEntry(index, entry, {entry.split('=')[0]: 'restamp-pin-' + entry.split('=')[1]})
    # CEL cannot flatten lists, so the next five are maps from a JSON Pointer to what the pod has there.
    - name: containers
      expression: >-
        {'containers': object.spec.?containers.orValue([]), 'initContainers': object.spec.?initContainers.orValue([])}
        .transformMapEntry(field, containers, containers.transformMapEntry(index, container,
          {'/spec/' + field + '/' + string(index): container}))
    - name: envFrom
      expression: >-
        variables.containers.transformMapEntry(path, container, has(container.envFrom),
          container.envFrom.transformMapEntry(index, holder, {path + '/envFrom/' + string(index): holder}))
    - name: env
      expression: >-
        variables.containers.transformMapEntry(path, container, has(container.env),
          container.env.transformMapEntry(index, variable, has(variable.valueFrom),
            {path + '/env/' + string(index) + '/valueFrom': variable.valueFrom}))
    - name: volumes
      expression: >-
        object.spec.?volumes.orValue([]).transformMapEntry(index, volume, !volume.name.startsWith('restamp-source-'),
          {'/spec/volumes/' + string(index): volume})
    # Each pinned source is named by a volume that nothing mounts, or a cleaner would take it for unused.
    # Two pins with one digest are an error here, which leaves the pod to the webhook.
    - name: sourceVolumes
      expression: >-
        variables.entries.transformMapEntry(index, entry, {'restamp-source-' + entry.substring(entry.size() - 32): true})
    - name: volumeNames
      expression: >-
        object.spec.?volumes.orValue([]).transformMapEntry(index, volume, {volume.name: true})
    - name: unnamed
      expression: >-
        variables.sourceVolumes.size() == 0 ? [] :
        variables.entries.filter(entry, !(('restamp-source-' + entry.substring(entry.size() - 32)) in variables.volumeNames))
    # Unlike other lists, an empty `sources` arrives as null.
    - name: projected
      expression: >-
        variables.volumes.transformMapEntry(path, volume, volume.?projected.?sources.orValue(null) != null,
          volume.projected.sources.transformMapEntry(index, holder,
            {path + '/projected/sources/' + string(index): holder}))
    # The references to pinned sources.
    - name: references
      expression: >-
        {{- range $index, $shape := $shapes }}
        {{- $field := index $shape 1 }}
        {{- $source := printf "'%s/' + holder.%s.%s" (index $shape 2) $field (index $shape 3) }}
        {{ if $index }}+ {{ end }}variables.{{ index $shape 0 }}.transformList(path, holder,
          has(holder.{{ $field }}) && has(holder.{{ $field }}.{{ index $shape 3 }}) && ({{ $source }}) in variables.copies,
          {'path': dyn(path + '/{{ $field }}'), 'field': dyn('{{ index $shape 3 }}'), 'value': dyn(holder.{{ $field }}),
            'copy': dyn(variables.copies[{{ $source }}])})
        {{- end }}
  mutations:
    # One mutation, because each costs the API server a conversion of the pod. Larger pods are left to the webhook.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          !(variables.valid && variables.copies.size() > 0 && variables.references.size() <= 500) ? [] :
          variables.references.map(found,
            JSONPatch{op: 'replace', path: string(found.path) + '/' + string(found.field), value: found.copy})
          + variables.references.map(found,
            found.value.?optional.orValue(false) && !has(found.value.key) && found.value.?items.orValue([]).size() == 0,
            JSONPatch{op: 'replace', path: string(found.path) + '/optional', value: false})
          + (variables.volumeNames.size() > 0 ? [] : [JSONPatch{op: 'add', path: '/spec/volumes', value: []}])
          + variables.unnamed.map(entry, JSONPatch{op: 'add', path: '/spec/volumes/-', value: {
              'name': dyn('restamp-source-' + entry.substring(entry.size() - 32)),
              (entry.startsWith('secret/') ? 'secret' : 'configMap'): dyn({
                (entry.startsWith('secret/') ? 'secretName' : 'name'): dyn(entry.split('=')[0].split('/')[1]),
                'optional': dyn(true)})}})
          + [has(object.metadata.labels)
            ? JSONPatch{op: 'add', path: '/metadata/labels/restamp.dev~1pinned', value: 'true'}
            : JSONPatch{op: 'add', path: '/metadata/labels', value: {'restamp.dev/pinned': 'true'}}]
---
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicyBinding
metadata:
  {{- $metadata | nindent 2 }}
spec:
  policyName: restamp-pin-pods
{{- end }}
{{- end }}
