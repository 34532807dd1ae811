# shellcheck shell=bash
# only by name
# A bad value is rolled back from pods that use restart rules or variables from a file. Those are on by default from
# Kubernetes 1.35, and the project's own node has their gates on.

enable_namespace
kubectl annotate namespace "$NS" restamp.dev/soak=5s
eventually kubectl get secret restamp-key
apps=(once ruled filed)
for app in "${apps[@]}"; do set_config configmap "$app" first; done
{
  # Its init container is tried once, so a failure ends the pod, and the ReplicaSet makes another.
  app_manifest once configMapRef once | jq '.spec.template.spec |= (.initContainers = [.containers[0] + {
    name: "try", restartPolicy: "Never", command: ["sh", "-c", "sleep 2; [ $VALUE != bad ]"]}])'
  app_manifest ruled configMapRef ruled | probed | jq '.spec.template.spec.containers[0] += {restartPolicy: "Never",
    restartPolicyRules: [{action: "Restart", exitCodes: {operator: "NotIn", values: [0]}}]}'
  # Only its init container reads the ConfigMap. Kubernetes 1.34 keeps the quotes that later versions require.
  # shellcheck disable=SC2016 # for the pod's shell
  app_manifest filed configMapRef filed | probed | sed 's/[$]VALUE/$(echo & | tr -dc a-z)/g' | jq '.spec.template.spec |= (.volumes = [{name: "vars", emptyDir: {}}]
    | .initContainers = [.containers[0] | del(.startupProbe) + {name: "write", volumeMounts: [{name: "vars", mountPath: "/vars"}],
        command: ["sh", "-c", $write]}]
    | .containers[0] |= del(.envFrom) + {env: [{name: "VALUE", valueFrom: {fileKeyRef: {volumeName: "vars", path: "env", key: "VALUE"}}}]})' \
    --arg write "echo \"VALUE='\$VALUE'\" >/vars/env"
} | kubectl apply -f -
eventually restamp status --wait --timeout 10s

# served APP: as `output`, but without the pods that have ended.
served() {
  local pod
  for pod in $(kubectl get pods --selector "app=$1" --field-selector status.phase!=Failed -o name); do
    kubectl logs "$pod" --container app --tail 1
  done | sort -u
}

step "a bad value"
for app in "${apps[@]}"; do set_config configmap "$app" bad; done
for app in "${apps[@]}"; do
  eventually prints RolledBack state "deployment/$app"
  eventually prints first served "$app"
done

step "the fix"
for app in "${apps[@]}"; do set_config configmap "$app" second; done
for app in "${apps[@]}"; do
  eventually prints second served "$app"
  eventually prints Current state "deployment/$app"
done
kubectl delete deployments --all
