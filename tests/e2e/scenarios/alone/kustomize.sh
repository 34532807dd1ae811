# shellcheck shell=bash
# manifests/cluster works as shipped and shows no drift, and an install can move to a CA of one's own.

bundle() { kubectl get mutatingwebhookconfiguration restamp -o 'jsonpath={.webhooks[0].clientConfig.caBundle}'; }

kubectl apply -k manifests/cluster
await_restamp
enable_namespace
eventually kubectl get secret restamp-key
set_config configmap settings first
deploy_app web configMapRef settings
delivers configmap settings second web

step "applying it again"
trusted=$(bundle)
kubectl diff -k manifests/cluster
kubectl apply -k manifests/cluster
prints "$trusted" bundle
kubectl apply --server-side -k manifests/cluster
kubectl diff --server-side -k manifests/cluster
prints "$trusted" bundle

step "a CA of one's own"
kubectl apply -k certs/own-ca
kubectl delete secret,role,rolebinding,clusterrole,clusterrolebinding restamp-webhook-ca --namespace restamp
DAYS=5 certs/own-ca/issue "$SCRATCH/ca"
await_restamp
eventually mentions 'expires' restamp doctor
certs/own-ca/issue "$SCRATCH/ca"
eventually restamp doctor
kubectl delete secret restamp-webhook-tls --namespace restamp
