# Argo CD's health rule for Deployments, StatefulSets and DaemonSets: docs/deploy-tools.md.
#
#   kubectl patch configmap argocd-cm --namespace argocd --patch-file argocd-cm.yaml
data:
  resource.customizations.health.apps_Deployment: &rule |
    local os = require("os")
    local spec, status = obj.spec or {}, obj.status or {}

    local function count(field)
      return status[field] or 0
    end

    -- This rule replaces Argo CD's own, so these give the states that Argo CD would.
    local rollout = {}

    function rollout.Deployment(is_observed)
      if spec.paused then
        return "Suspended", "The Deployment is paused"
      elseif not is_observed then
        return "Progressing"
      end
      for _, condition in ipairs(status.conditions or {}) do
        if condition.type == "Progressing" and condition.reason == "ProgressDeadlineExceeded" then
          return "Degraded", "The rollout has passed its progress deadline"
        end
      end
      local updated = count("updatedReplicas")
      local is_done = updated >= (spec.replicas or 0) and updated >= count("replicas")
        and count("availableReplicas") >= updated
      return is_done and "Healthy" or "Progressing"
    end

    function rollout.StatefulSet(is_observed)
      local strategy, wanted = spec.updateStrategy or {}, spec.replicas or 0
      local is_done = strategy.type == "OnDelete" or status.updateRevision == status.currentRevision
      if strategy.type == "RollingUpdate" and strategy.rollingUpdate then
        is_done = count("updatedReplicas") >= wanted - (strategy.rollingUpdate.partition or wanted)
      end
      local is_ready = is_observed and count("observedGeneration") > 0 and count("readyReplicas") >= wanted
      return is_ready and is_done and "Healthy" or "Progressing"
    end

    function rollout.DaemonSet(is_observed)
      local wanted = count("desiredNumberScheduled")
      local is_done = (spec.updateStrategy or {}).type == "OnDelete"
        or (count("updatedNumberScheduled") >= wanted and count("numberAvailable") >= wanted)
      return is_observed and is_done and "Healthy" or "Progressing"
    end

    -- Argo CD gives a rule no string library. But a record begins with its health, and times sort as text.
    local record = (obj.metadata.annotations or {})["restamp.dev/applied"] or ""

    local function says(words, from)
      local beginning = '{"health":"' .. words
      return record >= beginning .. (from or "") and record < beginning .. "~"
    end

    local function seconds_ago(seconds)
      return os.date("!%Y-%m-%dT%H:%M:%SZ", os.time() - seconds)
    end

    local function was_written_since(time)
      for _, entry in ipairs(obj.metadata.managedFields or {}) do
        if not entry.subresource and (entry.time or "") > time then
          return true
        end
      end
      return false
    end

    local state, message = rollout[obj.kind]((obj.metadata.generation or 0) <= count("observedGeneration"))
    if says("degraded") then
      state, message = "Degraded", "Its config has failed, is rolled back or is held: see `restamp status`"
    elseif state ~= "Degraded" then
      -- Both of these run out, so that a daemon which has gone blocks no sync for ever.
      local is_tried = says("progressing until ", seconds_ago(0))
      if is_tried or (says("unjudged") and was_written_since(seconds_ago(120))) then
        state, message = "Progressing", "A change to its config waits or is being tried: see `restamp status`"
      end
    end
    return { status = state, message = message or (state == "Progressing" and "The rollout has not ended" or "") }
  resource.customizations.health.apps_StatefulSet: *rule
  resource.customizations.health.apps_DaemonSet: *rule
