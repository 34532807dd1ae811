# shellcheck shell=bash
# needs: nginx
# Outages side by side, with nobody stepping in. By default there are three, and restamp with pinning and checks must
# contain each. tests/e2e/replay sets the variables below, and then only measures.

# shellcheck source=tests/e2e/outages.sh
source tests/e2e/outages.sh
TOOL=${REPLAY_TOOL:-checked}
read -ra chosen <<<"${REPLAY_OUTAGES:-prow regex expiry}"
# The faults begin this many seconds after the set-up does, and are then watched for so long.
SET_UP=$((50 + 8 * ${#chosen[@]})) WATCHED=${REPLAY_SECONDS:-100}
export PATIENCE=300

trap 'kill $(jobs -p) 2>/dev/null || true' EXIT
defaults=(--set daemon.debounce= --set daemon.minInterval= --set daemon.replicas=1)
case $TOOL in
none) ;;
reloader) "$REPLAY_BINARY" --reload-on-create=true --log-level=error & ;;
wave) "$REPLAY_BINARY" --update-rate=1000 --zap-log-level=error & ;;
defaults) install_chart "${defaults[@]}" ;;
checked)
  start_prometheus
  install_chart "${defaults[@]}" --set pinning.enabled=true --set checks.commands=true \
    --set "checks.prometheus.url=http://$NODE_IP:9090"
  ;;
*) fail "REPLAY_TOOL is none, reloader, wave, defaults or checked" ;;
esac
begins=$(($(date +%s) + SET_UP))
EXPIRES=$((begins + 30))

# replay INDEX: runs one outage in a namespace of its own, and leaves its result in a file.
replay() {
  local name=${OUTAGES[$1]} results=$SCRATCH lasts=86400
  NS=$NS-$name SCRATCH=$SCRATCH/$name
  mkdir "$SCRATCH"
  cp "$KUBECONFIG" "$SCRATCH/kubeconfig"
  KUBECONFIG=$SCRATCH/kubeconfig
  trap 'kill $(jobs -p) 2>/dev/null || true; kubectl delete namespace "$NS" --wait=false' EXIT
  kubectl config set-context --current --namespace "$NS"
  kubectl create namespace "$NS"
  kubectl label namespace "$NS" restamp.dev/e2e=true pod-security.kubernetes.io/enforce=restricted
  enable_namespace
  if [[ $TOOL == defaults || $TOOL == checked ]]; then eventually kubectl get secret restamp-key; fi
  if [[ $name == expiry ]]; then lasts=$((EXPIRES - $(date +%s))); fi
  install_shop "$lasts"
  start_load "$1"
  (($(date +%s) < begins - 5)) || fail "the set-up of $name took too long for its result to count"
  sleep $((begins - $(date +%s)))
  churn &
  "outage_$name" &
  sleep "$WATCHED"
  local failed affected recovery
  read -r failed affected recovery < <(result "$begins" "$((begins + WATCHED))")
  echo "$name $failed $affected $recovery" >"$results/$name.result"
  if [[ $TOOL == defaults || $TOOL == checked ]]; then restamp status; fi
  if [[ -z ${REPLAY_TOOL:-} ]]; then "expect_$name" "$failed" "$affected"; fi
}

held_for() { mentions "$1" kubectl get events --field-selector reason=Held; }
rollouts() { for app in "${WORKLOADS[@]}"; do annotation "deployment/$app" deployment.kubernetes.io/revision; done | xargs; }
# Each of these takes the number of failed requests, and of workloads that had any.
expect_prow() {
  held_for 'its check exited with 1'
  prints '1 1 1' rollouts
  prints '' kubectl get pods --selector restamp.dev/check-pod -o name
  (($1 == 0)) || fail "$1 requests failed"
}
expect_regex() {
  eventually prints RolledBack state deployment/a
  mentions 'its healthy-if was broken' restamp status deployment/a
  prints '3 1 1' rollouts
  (($2 == 1)) || fail "$2 workloads were affected"
}
expect_expiry() {
  held_for 'does not match'
  for app in "${WORKLOADS[@]}"; do eventually prints 2 kubectl get "deployment/$app" -o 'jsonpath={.status.readyReplicas}'; done
  prints '2 2 2' rollouts
}

replays=()
for index in "${!OUTAGES[@]}"; do
  if [[ " ${chosen[*]} " == *" ${OUTAGES[index]} "* ]]; then
    replay "$index" &
    replays+=($!)
  fi
done
for pid in "${replays[@]}"; do wait "$pid"; done
sed "s/^/NOTE: $TOOL /" "$SCRATCH"/*.result
eventually prints '' kubectl get pods --all-namespaces --selector 'app in (a, b, c)' -o name
