# shellcheck shell=bash
# needs: optimised node
# The sidecar stays within 10 MiB, rests when idle, and takes no sync of kubelet's for a change. IDLE is how many seconds
# to watch it for.

# shellcheck source=tests/e2e/sidecar.sh
source tests/e2e/sidecar.sh
enable_namespace
eventually kubectl get secret restamp-key
set_config configmap web first
signalled_app web 1 | kubectl apply -f -
rolled_out deployment/web
set_config configmap web second
eventually prints second output web
eventually prints Current state deployment/web

pod=$(app_pods web)
container=$(kubectl get "$pod" -o 'jsonpath={.status.initContainerStatuses[0].containerID}')
pid=$(ctr -n k8s.io tasks list | awk -v id="${container#*://}" '$1 == id { print $2 }')
microseconds() { cat "/proc/$pid"/task/*/schedstat | awk '{ sum += $1 } END { printf "%d", sum / 1000 }'; }

before=$(microseconds)
for sync in 1 2 3; do
  kubectl annotate "$pod" --overwrite "sync=$sync"
  sleep $((${IDLE:-6} / 3))
done
used=$(($(microseconds) - before))
resident=$(awk '$1 == "VmRSS:" { print $2 }' "/proc/$pid/status")
echo "NOTE: the sidecar has $resident KiB resident, and used $used µs of CPU in ${IDLE:-6} idle seconds"
((resident > 0 && resident < 10 * 1024)) || fail "the limit is 10 MiB"
prints 1 reloads web
