# shellcheck shell=bash
# Installing, upgrading and uninstalling the chart restarts no pod of the user's.

set_config secret password first
deploy_app old secretRef password
old=$(pods old)

step "install, over a running app"
install_chart
enable_namespace
eventually mentions '{' annotation deployment/old restamp.dev/applied
eventually kubectl get secret restamp-key
set_config secret token first
deploy_app new secretRef token
delivers secret token second new
new=$(pods new)
eventually restamp doctor

undisturbed() {
  prints "$old" pods old
  prints "$new" pods new
  prints 1 revisions old
  prints 2 revisions new
}

step "upgrade, which replaces every pod of restamp's"
ours() { kubectl get pods --namespace restamp -o name | sort; }
before=$(ours)
# With Fail, a call that the webhook's own rollout drops would show.
kubectl patch mutatingwebhookconfiguration restamp --field-manager helm \
  --patch '{"webhooks": [{"name": "workloads.restamp.dev", "failurePolicy": "Fail"}]}'
kubectl rollout restart deployment/restamp-webhook --namespace restamp
until [[ -z $(comm -12 <(grep webhook <<<"$before") <(ours)) ]]; do
  ((SECONDS < 300)) || fail "the webhook's pods were not replaced"
  app_manifest probe secretRef token | kubectl create --dry-run=server -f - >/dev/null
done
kubectl patch mutatingwebhookconfiguration restamp --field-manager helm \
  --patch '{"webhooks": [{"name": "workloads.restamp.dev", "failurePolicy": "Ignore"}]}'
before=$(ours)
install_chart --set log.format=json --set daemon.debounce=2s
survivors() { comm -12 <(echo "$before") <(ours); }
eventually prints '' survivors
# Once the new daemon has delivered a change, it has also looked at the other two.
set_config configmap witness first
deploy_app witness configMapRef witness
delivers configmap witness second witness
undisturbed

step "uninstall and clean up"
helm uninstall restamp --namespace restamp
eventually prints '' kubectl get pods --namespace restamp -o name
prints '' kubectl get --all-namespaces --selector app.kubernetes.io/name=restamp -o name \
  secrets,services,serviceaccounts,roles,clusterroles,mutatingwebhookconfigurations
restamp cleanup --all-namespaces --yes
prints '' annotation deployment/new restamp.dev/applied
prints '' kubectl get secret restamp-key --ignore-not-found -o name
prints '' kubectl get leases,controllerrevisions --all-namespaces --selector app.kubernetes.io/managed-by=restamp -o name
app_manifest new secretRef token | kubectl apply -f -
rolled_out deployment/new
rolled_out deployment/old
undisturbed

step "nothing of ours holds up a deletion"
kubectl delete namespace "$NS" --timeout 120s
