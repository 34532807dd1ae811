# shellcheck shell=bash
# Ten outages in miniature, on one app under steady load. docs/replay.md names their sources, and gives the method.

# shellcheck source=tests/e2e/nginx.sh
source tests/e2e/nginx.sh

OUTAGES=(prow features blank late regex validator dormant rotation expiry ordering)
WORKLOADS=(a b c)
NODE_IP=10.244.0.1

# The app reads its config once, as it starts, and answers with its credential.
# shellcheck disable=SC2016
APP='mkdir -p /tmp/www; echo "$TOKEN" >/tmp/www/index.html; touch /tmp/www/healthz
[ "$(wc -l </config/features)" -le 200 ] || exit 1
grep -q "\"region\": \"[a-z].*}" /config/policy.json || exit 1
[ "$VERSION" = 1 ] || [ -n "$NEW_SETTING" ] || exit 1
nginx -e stderr -c /config/nginx.conf & server=$!
(sleep $(($(cat /tls/not-after) - $(date +%s))); rm /tmp/www/*) &
(sleep "$(cat /config/lifetime)"; kill $server) &
trap "kill $server" TERM; wait $server; exit 1'

# Each function is one outage, from its first fault to the last thing that anybody does.
outage_prow() { set_key settings nginx.conf "$(nginx_conf 'newer_directive on;')"; }
outage_features() {
  local round
  for round in {1..6}; do
    set_key settings features "$(seq -f "feature-$round-%g" 400)"
    sleep 20
  done
}
outage_blank() { set_key settings policy.json '{"region": ""}'; }
outage_late() { set_key settings lifetime 45; }
outage_regex() { set_key settings nginx.conf "$(nginx_conf 'return 500;')"; }
outage_validator() { set_key settings lifetime 4; }
outage_dormant() {
  set_key settings policy.json '{"region": "eu"'
  sleep 60
  set_key extra VALUE unrelated
}
outage_rotation() {
  kubectl patch secret token --patch '{"stringData": {"TOKEN": "new-credential"}}' >/dev/null
  sleep 120
  echo old-credential >"$SCRATCH/revoked"
}
outage_expiry() {
  new_certificate new
  set_tls new old 86400
  sleep $((EXPIRES + 10 - $(date +%s)))
  set_tls new new 86400
}
outage_ordering() {
  kubectl set env deployments --all VERSION=2 >/dev/null
  sleep 40
  set_key extra NEW_SETTING on
}

# start_prometheus: scrapes the load of each outage, under the name of its namespace.
start_prometheus() {
  local index
  for index in "${!OUTAGES[@]}"; do
    jq -n --arg target "127.0.0.1:$((9100 + index))" --arg ns "$NS-${OUTAGES[index]}" '{targets: [$target], labels: {namespace: $ns}}'
  done | jq -s '{global: {scrape_interval: "2s"}, scrape_configs: [{job_name: "load", static_configs: .}]}' >"$SCRATCH/prometheus.yaml"
  prometheus --config.file "$SCRATCH/prometheus.yaml" --storage.tsdb.path "$SCRATCH/series" \
    --web.listen-address "$NODE_IP:9090" 2>"$SCRATCH/prometheus.log" &
}

# install_shop SECONDS: three workloads behind Services, with the annotations of $TOOL and a certificate that lasts so long.
install_shop() {
  local name
  # shellcheck disable=SC2016
  local rule='sum(rate(failed_requests_total{namespace="$namespace", workload="$workload"}[20s])) < 0.5'
  new_certificate old
  set_tls old old "$1"
  kubectl create configmap settings --from-literal "nginx.conf=$(nginx_conf)" --from-literal "features=$(seq 100)" \
    --from-literal 'policy.json={"region": "eu"}' --from-literal lifetime=86400
  kubectl create configmap extra --from-literal VALUE=first
  kubectl create secret generic token --from-literal TOKEN=old-credential
  for name in "${WORKLOADS[@]}"; do
    nginx_app "$name" "$APP" | jq --arg tool "$TOOL" --arg rule "$rule" '
      .metadata.annotations |= {
        checked: (. + {"restamp.dev/healthy-if": $rule, "restamp.dev/pin": "true"}),
        reloader: {"reloader.stakater.com/auto": "true"},
        wave: {"wave.pusher.com/update-on-config-change": "true"}}[$tool]
      | .spec.template.spec.containers[0] |= (.envFrom += [{secretRef: {name: "token"}}] | .env = [{name: "VERSION", value: "1"}])'
    kubectl create service clusterip "$name" --tcp 80:8080 --dry-run=client -o json
  done | kubectl apply -f -
  for name in "${WORKLOADS[@]}"; do rolled_out "deployment/$name"; done
}

# start_load INDEX: five requests a second for each workload. Failures go to $SCRATCH/failures.
start_load() {
  local targets
  targets=$(kubectl get services -o json | jq -r '.items[] | "\(.metadata.name)=\(.spec.clusterIP):80"')
  # shellcheck disable=SC2086
  restamp-load "127.0.0.1:$((9100 + $1))" "$SCRATCH/revoked" $targets >"$SCRATCH/failures" &
}

# Every 15 s the oldest pod of the next workload is deleted, as an autoscaler or a drain would.
churn() {
  local name pod
  while :; do
    for name in "${WORKLOADS[@]}"; do
      sleep 15
      pod=$(kubectl get pods --selector "app=$name" --sort-by .metadata.creationTimestamp -o name)
      kubectl delete "${pod%%$'\n'*}" --wait=false --ignore-not-found >/dev/null
    done
  done
}

# result BEGAN ENDED: failed requests, workloads with any, and the seconds from the first failure to the last.
result() {
  awk -v began="$1" -v ended="$2" '
    $1 >= began && $1 <= ended { count++; if (!($2 in hit)) { hit[$2]; workloads++ }; if (!first) first = $1; last = $1 }
    END { print count + 0, workloads + 0, (!count ? 0 : last > ended - 10 ? "never" : last - first + 1) }' "$SCRATCH/failures"
}
