# Flux's health expressions for Deployments, StatefulSets and DaemonSets: docs/deploy-tools.md.
# Copy them into a Kustomization that has `wait: true`, or into a HelmRelease.
#
# They replace Flux's own check, so `current` and the last part of `failed` give the states that Flux would.
spec:
  healthCheckExprs:
    - apiVersion: apps/v1
      kind: Deployment
      # CEL has no clock. So the deadline in the record counts as passed once the workload has been written after it.
      inProgress: &inProgress >-
        has(metadata.deletionTimestamp) ||
        [metadata.?annotations[?'restamp.dev/applied'].orValue('')].exists(record,
          record.startsWith('{"health":"progressing until ') &&
          metadata.?managedFields.orValue([]).all(entry,
            '{"health":"progressing until ' + entry.?time.orValue('') < record))
      failed: >-
        metadata.?annotations[?'restamp.dev/applied'].orValue('').startsWith('{"health":"degraded"') ||
        status.?conditions.orValue([]).exists(it,
          it.type == 'Progressing' && it.?reason.orValue('') == 'ProgressDeadlineExceeded')
      current: >-
        status.?replicas.orValue(0) == spec.replicas &&
        status.?updatedReplicas.orValue(0) >= spec.replicas &&
        status.?readyReplicas.orValue(0) >= spec.replicas &&
        status.?availableReplicas.orValue(0) >= status.?updatedReplicas.orValue(0) &&
        status.?conditions.orValue([]).exists(it, it.type == 'Available' && it.status == 'True') &&
        (spec.?progressDeadlineSeconds.orValue(2147483647) == 2147483647 ||
          status.?conditions.orValue([]).exists(it,
            it.type == 'Progressing' && it.status == 'True' && it.?reason.orValue('') == 'NewReplicaSetAvailable'))
    - apiVersion: apps/v1
      kind: StatefulSet
      inProgress: *inProgress
      failed: &failed >-
        metadata.?annotations[?'restamp.dev/applied'].orValue('').startsWith('{"health":"degraded"')
      current: >-
        spec.updateStrategy.type == 'OnDelete' ||
        (status.?replicas.orValue(0) == spec.replicas &&
          status.?readyReplicas.orValue(0) >= spec.replicas &&
          (spec.updateStrategy.?rollingUpdate.?partition.hasValue()
            ? status.?updatedReplicas.orValue(0) >= spec.replicas - spec.updateStrategy.rollingUpdate.partition
            : status.?currentReplicas.orValue(0) >= spec.replicas &&
              status.?currentRevision.orValue('') == status.?updateRevision.orValue('')))
    - apiVersion: apps/v1
      kind: DaemonSet
      inProgress: *inProgress
      failed: *failed
      current: >-
        has(status.observedGeneration) &&
        ['currentNumberScheduled', 'updatedNumberScheduled', 'numberAvailable', 'numberReady'].all(count,
          status[?count].orValue(0) >= status.desiredNumberScheduled)
