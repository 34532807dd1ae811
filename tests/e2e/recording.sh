# shellcheck shell=bash
# The terminal session in the README. tests/e2e/record runs it under a recorder, beside the tutorial's app.
set -euo pipefail
export TERM=xterm
# shellcheck source=tests/e2e/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

comment() { printf '\e[33m# %s\e[0m\n' "$1"; sleep 1; }
prompt() { printf '\e[32m$\e[0m \e[1m%s\e[0m\n' "$1"; sleep 1; }
run() { prompt "$1"; bash -c "$1"; }
ready_pods() { kubectl get pods --selector "app=$1" -o 'jsonpath={.items[*].status.containerStatuses[0].ready}'; }

comment 'A typo in a ConfigMap that two Deployments read: the app cannot listen on this port.'
run $'kubectl patch configmap settings -p \'{"data": {"PORT": "80800"}}\''
prompt 'restamp status --watch'
restamp status --watch &
view=$!
eventually prints RolledBack state deployment/api
eventually prints 'true true' ready_pods api
eventually prints Held state deployment/web
sleep 3 # for the view to catch up, and the viewer to read it
kill "$view"

comment 'The ConfigMap still has the typo, but new pods get the pinned config.'
run 'kubectl scale deploy/web --replicas 3'
eventually prints 'true true true' ready_pods web
run 'kubectl get deploy/web'
