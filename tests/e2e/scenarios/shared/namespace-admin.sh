# shellcheck shell=bash
# A namespace's admin, with no cluster rights, installs manifests/namespace. That daemon then does the work there.

enable_namespace
kubectl create rolebinding tenant --clusterrole admin --user tenant
eventually kubectl --as tenant auth can-i create roles
kubectl --as tenant apply --namespace "$NS" -k manifests/namespace
rolled_out deployment/restamp-daemon
eventually kubectl get lease restamp
eventually kubectl get secret restamp-key

set_config configmap settings first
deploy_app web configMapRef settings
delivers configmap settings second web

own=$(kubectl get pods --selector app.kubernetes.io/name=restamp -o 'jsonpath={.items[0].metadata.name}')
mentions 'restamp_restarts_total{kind="Deployment",strategy="rollout"} 1' \
  kubectl get --raw "/api/v1/namespaces/$NS/pods/$own:9090/proxy/metrics"

step "without it, the cluster's daemon takes the namespace back"
kubectl --as tenant delete --namespace "$NS" -k manifests/namespace
delivers configmap settings third web
