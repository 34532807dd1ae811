# shellcheck shell=bash
# needs: released build
# The released build begins a waiting change, a halt and an eviction. Old and new replicas then run side by side and
# take turns to lead, and the new ones finish all three. Until the last step, the roles are the released chart's.

small=(--set daemon.replicas=1 --set webhook.replicas=1 --set daemon.soak=1s)
ours() { kubectl --namespace restamp "$@"; }

step "install the released chart and image"
git archive "$(<tests/released/commit)" manifests/chart | tar -xC "$SCRATCH"
kubectl apply -f manifests/cluster/namespace.yaml
helm install restamp "$SCRATCH/manifests/chart" --namespace restamp --values tests/e2e/values.yaml "${small[@]}" \
  --set image.tag=released --set daemon.podLabels.build=old --set webhook.podLabels.build=old >/dev/null
await_restamp
enable_namespace
eventually kubectl get secret restamp-key

# A pod of `evicted` is ready only once the scenario admits it, so the eviction takes one step for each admission.
manifests() {
  app_manifest quiet secretRef quiet
  app_manifest waiting configMapRef waiting
  app_manifest canary configMapRef shared | probed | jq '.metadata.annotations["restamp.dev/order"] = "-1"'
  app_manifest halted configMapRef shared | probed
  app_manifest evicted configMapRef evicted 4 | jq '.metadata.annotations["restamp.dev/strategy"] = "evict" |
    .spec.template.spec.readinessGates = [{conditionType: "example.com/admitted"}]'
}
admit() {
  local pod
  for pod in $(kubectl get pods --selector app=evicted -o json |
    jq -r '.items[] | select(any(.status.conditions[]?; .type == "example.com/admitted") | not) | .metadata.name'); do
    kubectl patch pod "$pod" --subresource status \
      --patch '{"status": {"conditions": [{"type": "example.com/admitted", "status": "True"}]}}'
  done
}
uids() { kubectl get pods --selector "app in ($1)" -o json | jq -r '.items[].metadata.uid' | sort; }
# How many of its first pods are left, and how many pods it has ever had.
eviction() { echo "$(comm -12 <(echo "$first_pods") <(uids evicted) | wc -l) left of $(sort -u "$SCRATCH/seen" | wc -l)"; }
states() { restamp status -o json | jq -r '[.items[] | select(.name != "witness") | "\(.name)=\(.state)"] | sort | join(" ")'; }
# A return to an earlier template makes no ReplicaSet, but it does raise this number.
rollouts() {
  kubectl get deployments canary evicted halted quiet waiting -o json |
    jq -r '[.items[] | "\(.metadata.name)=\(.metadata.annotations["deployment.kubernetes.io/revision"])"] | join(" ")'
}
all_current='canary=Current evicted=Current halted=Current quiet=Current waiting=Current'
under_way='canary=Failed evicted=Rolling halted=Held quiet=Current waiting=Held'

set_config secret quiet first
set_config secret witness first
for source in waiting shared evicted; do set_config configmap "$source" first; done
{ manifests; app_manifest witness secretRef witness; } | kubectl apply -f -
kubectl get pods --selector app=evicted --watch -o 'jsonpath={.metadata.uid}{"\n"}' >"$SCRATCH/seen" &
watcher=$!
trap 'kill "$watcher"' EXIT
count_pods() { uids evicted | wc -l; }
eventually prints 4 count_pods
admit
for app in quiet waiting canary halted evicted witness; do rolled_out "deployment/$app"; done
eventually prints "$all_current" states
first_pods=$(uids evicted)
quiet=$(pods quiet)

step "a waiting change, a halt and an eviction"
kubectl annotate deployment waiting restamp.dev/hold=true
set_config configmap waiting second
set_config configmap shared bad
set_config configmap evicted second
eventually prints '3 left of 5' eviction
eventually prints "$under_way" states
untouched=$(uids quiet,waiting,canary,halted)

# undisturbed EVICTION. Once the leader has delivered a change to the witness, it has also looked at the others.
undisturbed() {
  delivers secret witness "at-$SECONDS" witness
  prints 'canary=2 evicted=1 halted=1 quiet=1 waiting=1' rollouts
  prints "$untouched" uids quiet,waiting,canary,halted
  prints "$1" eviction
  eventually prints "$under_way" states
}

step "new replicas join the old"
image=$(helm template restamp manifests/chart --kube-version 1.34.0 | sed -n 's/^ *image: "\(.*\)"$/\1/p' | sort -u)
ours get deployments -o json | jq --arg image "$image" '.items[] |
  .metadata = {name: "\(.metadata.name)-new", labels: (.metadata.labels + {build: "new"})} | del(.status) |
  .spec.selector.matchLabels.build = "new" | .spec.template.metadata.labels.build = "new" |
  .spec.template.spec.containers[0].image = $image' | ours create -f -
await_restamp

leader() {
  local holder
  holder=$(ours get lease restamp-cluster -o 'jsonpath={.spec.holderIdentity}')
  ours get pod "${holder%_*}" -o 'jsonpath={.metadata.labels.build}'
}
prints old leader

# hand_over FROM TO: stops one build until the other leads and its webhook has seen each workload applied again.
hand_over() {
  local selector='build!=new'
  if [[ $1 == new ]]; then selector='build=new'; fi
  ours scale deployments --selector "$selector" --replicas 0
  eventually prints '' ours get pods --selector "build=$1" -o name
  eventually prints "$2" leader
  eventually webhook_answers
  manifests | jq --arg at "$SECONDS" '.metadata.annotations["example.com/applied"] = $at' | kubectl apply -f -
  ours scale deployments --selector "$selector" --replicas 1
  await_restamp
  prints "$2" leader
}

step "the new build leads"
hand_over old new
admit
eventually prints '2 left of 6' eviction
undisturbed '2 left of 6'

step "the released build leads again"
hand_over new old
admit
eventually prints '1 left of 7' eviction
undisturbed '1 left of 7'

step "the new build leads, and finishes all three"
hand_over old new
undisturbed '1 left of 7'
admit
restamp unhold deployment/waiting
set_config configmap shared second
eventually prints '0 left of 8' eviction
admit
for app in waiting canary halted evicted; do eventually prints second output "$app"; done
eventually prints "$all_current" states
finished=$(uids quiet,waiting,canary,halted,evicted)

step "today's chart"
ours delete deployments --selector build=new
install_chart "${small[@]}"
eventually prints '' ours get pods --selector build -o name
delivers secret witness last witness
prints 'canary=3 evicted=1 halted=2 quiet=1 waiting=2' rollouts
prints "$finished" uids quiet,waiting,canary,halted,evicted
prints '0 left of 8' eviction
prints "$quiet" pods quiet

step "undo restores the snapshot that the released build took"
restamp undo deployment/waiting --yes --wait
eventually prints first output waiting
kubectl delete deployments --all
