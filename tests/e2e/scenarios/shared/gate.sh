# shellcheck shell=bash
# needs: helm 3
# With the gate, a release of config alone waits for its delivery, and Helm rolls back one that fails.

# shellcheck source=tests/e2e/failing.sh
source tests/e2e/failing.sh
enable_namespace
eventually kubectl get secret restamp-key
chart=$SCRATCH/chart
mkdir -p "$chart/templates"
printf 'apiVersion: v2\nname: app\nversion: 1.0.0\n' >"$chart/Chart.yaml"
cp examples/gate/helm.yaml "$chart/templates/gate.yaml"
release='{{ .Release.Name }}'
app_manifest "$release" secretRef "$release" | fails_slowly |
  jq --arg release "$release" '.metadata.labels["app.kubernetes.io/instance"] = $release' >"$chart/templates/app.yaml"
jq -n --arg release "$release" '{apiVersion: "v1", kind: "Secret", metadata: {name: $release}, stringData: {VALUE: "{{ .Values.value }}"}}' \
  >"$chart/templates/secret.yaml"
image=$(kubectl get deployment restamp-daemon --namespace restamp -o 'jsonpath={.spec.template.spec.containers[0].image}')

# releases HELM NAME FLAG: that flag has this Helm roll a failed upgrade back.
releases() {
  local upgrade=("$1" upgrade --install "$2" "$chart" --wait "$3" --set "restampGate.image=$image" --set "restampGate.secrets={$2}")
  "${upgrade[@]}" --set value=first
  "${upgrade[@]}" --set value=second
  prints second output "$2"
  if "${upgrade[@]}" --set value=bad; then fail "$1 passed a bad release"; fi
  mentions 'the release has failed at' kubectl logs "job/$2-gate"
  mentions 'Rollback to 2' "$1" history "$2"
  eventually prints second output "$2"
  eventually prints Current state "deployment/$2"
  echo "NOTE: Helm $("$1" version --template '{{ .Version }}') passed a good release, and rolled back a bad one"
}
releases helm3 three --atomic &
releases helm four --rollback-on-failure
wait $!
