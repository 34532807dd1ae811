# shellcheck shell=bash
# A file that differs in each pod, and is rewritten in each, is one rollout. The sidecar does not hold up a Job.

# shellcheck source=tests/e2e/sidecar.sh
source tests/e2e/sidecar.sh
enable_namespace
eventually kubectl get secret restamp-key
set_config configmap web unused
files_app web 3 restamp.dev/watch-files /files 'echo started' |
  jq '.spec.template.spec |= (.initContainers = [.containers[0] | .name = "init" | .command[2] = "hostname >/files/id"])' |
  kubectl apply -f -
files_app web 1 restamp.dev/watch-files /files true | jq '{
  apiVersion: "batch/v1", kind: "Job", metadata: {name: "once"}, spec: {template: (.spec.template
    | .metadata.labels.app = "once" | .spec.restartPolicy = "Never" | .spec.containers[0].command[2] = "sleep 2")}}' |
  kubectl apply -f -
rolled_out deployment/web

step "a rewrite in every replica"
for pod in $(app_pods web); do
  kubectl exec "$pod" --container app -- sh -c 'echo again >>/files/id' &
done
wait
eventually prints 2 revisions web
recorded() { annotation deployment/web restamp.dev/applied | jq -r '.sources["files/web.deployment"].digest'; }
delivered=$(recorded)
rolled_out deployment/web

step "the new pods' files are recorded, with no restart"
recorded_anew() { [[ $(recorded) != "$delivered" ]]; }
eventually recorded_anew
eventually prints Current state deployment/web
prints 2 revisions web

step "the Job"
kubectl wait job/once --for condition=Complete --timeout 120s
# kubelet would kill a sidecar that ignored SIGTERM, and that is another exit code.
prints 0 kubectl get pods --selector app=once -o 'jsonpath={.items[0].status.initContainerStatuses[0].state.terminated.exitCode}'
echo "NOTE: the Job's sidecar ended $(kubectl get pods --selector app=once -o json | jq '.items[0].status
  | [.initContainerStatuses[0], .containerStatuses[0] | .state.terminated.finishedAt | fromdate] | .[0] - .[1]') s after its app"
