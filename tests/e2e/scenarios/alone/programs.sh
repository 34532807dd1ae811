# shellcheck shell=bash
# only by name
# needs: nginx
# needs: programs
# Real programs get faults that leave them ready, and harmless edits. docs/replay.md has the method and the results.
#
#   PROGRAMS   the names of files in tests/e2e/programs; by default all
#   EDITS      how many harmless edits each gets (34)
#   FAULTS     false leaves the faults out
#   LOGS_ON    false turns judging by logs off, to compare

cache=${XDG_CACHE_HOME:-$HOME/.cache}/restamp
install_chart --set daemon.replicas=1 --set daemon.maxConcurrent=20 --set "checks.logs=${LOGS_ON:-true}"
# The programs are mounted from the node.
kubectl label namespace "$NS" --overwrite pod-security.kubernetes.io/enforce=privileged
enable_namespace
eventually kubectl get secret restamp-key

kubectl proxy --port 8001 >/dev/null &
trap 'kill $(jobs -p)' EXIT
eventually kubectl --server http://127.0.0.1:8001 get namespace "$NS"
read -ra chosen <<<"${PROGRAMS:-}"
"$cache/programs/bin/python" tests/e2e/programs/drive.py --api http://127.0.0.1:8001 --namespace "$NS" --cache "$cache" \
  --edits "${EDITS:-34}" --faults "${FAULTS:-true}" "${chosen[@]}"
