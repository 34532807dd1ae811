# shellcheck shell=bash
# needs: optimised node
# An idle webhook and an idle one-namespace daemon each stay within 12 MiB.

enable_namespace
kubectl apply -k manifests/namespace
set_config secret password first
deploy_app web secretRef password
rolled_out deployment/restamp-daemon
eventually prints Current state deployment/web

resident_kib() { # NAMESPACE COMPONENT
  local container pid
  container=$(kubectl get pods --namespace "$1" --selector "app.kubernetes.io/component=$2" \
    -o 'jsonpath={.items[0].status.containerStatuses[0].containerID}')
  pid=$(ctr -n k8s.io tasks list | awk -v id="${container#*://}" '$1 == id { print $2 }')
  awk '$1 == "VmRSS:" { print $2 }' "/proc/$pid/status"
}

webhook=$(resident_kib restamp webhook)
daemon=$(resident_kib "$NS" daemon)
echo "NOTE: resident memory: webhook $webhook KiB, one-namespace daemon $daemon KiB"
((webhook > 0 && webhook <= 12 * 1024 && daemon > 0 && daemon <= 12 * 1024)) || fail "the limit is 12 MiB each"
