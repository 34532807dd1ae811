# shellcheck shell=bash
# The terminal session in the README. tests/e2e/record runs it under a recorder, in the scenario `recording`.
set -euo pipefail
export TERM=xterm
# shellcheck source=tests/e2e/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

comment() { printf '\e[33m# %s\e[0m\n' "$1"; sleep 1; }
prompt() { printf '\e[32m$\e[0m \e[1m%s\e[0m\n' "$1"; sleep 1; }
run() { prompt "$1"; bash -c "$1"; }
ready_pods() { kubectl get pods --selector "app=$1" -o 'jsonpath={.items[*].status.containerStatuses[0].ready}'; }

is_protected() { annotation "deployment/$1" restamp.dev/applied | jq -e .pinning.attached; }

comment 'Two Deployments from a Helm chart share a ConfigMap. One label protects them, and restarts nothing.'
run 'kubectl label namespace shop restamp.dev/enabled=true'
for app in api web; do eventually is_protected "$app"; done

comment 'A release with a typo: the app cannot listen on this port.'
run 'helm upgrade shop ./shop --set port=80800 | grep STATUS'
prompt 'restamp status --watch'
restamp status --watch &
view=$!
eventually prints RolledBack state deployment/api
eventually prints 'true true' ready_pods api
eventually prints Held state deployment/web
sleep 3 # for the view to catch up, and the viewer to read it
kill "$view"
wait "$view" || true
for _ in 1 2 3 4; do printf '\e[0m'; sleep 1.5; done # the recording shortens any longer pause

comment 'api recovered by itself, and web never got the typo. The fix is an ordinary release.'
run 'helm upgrade shop ./shop --set port=8080 | grep STATUS'
eventually restamp status --wait --timeout 10s
run 'restamp status'
