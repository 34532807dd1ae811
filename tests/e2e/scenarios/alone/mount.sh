# shellcheck shell=bash
# With the webhook, a namespace's own daemon restarts the subscriber of a volume in its pod, once.

enable_namespace
set_config secret vault first
set_config configmap colour blue
kubectl create namespace e2e-probe --dry-run=client -o json | kubectl apply -f -
install_chart --set "namespaces={$NS,e2e-probe}" --set daemon.replicas=1,webhook.replicas=1 \
  --set-json 'daemon.mounts={"certs": {"secret": {"secretName": "vault", "optional": true}}}'
rolled_out deployment/restamp-daemon
prints '' kubectl get clusterrolebindings --selector app.kubernetes.io/component=daemon -o name

app_manifest web configMapRef colour | jq '.metadata.annotations["restamp.dev/include"] = "mount/certs"' | kubectl apply -f -
rolled_out deployment/web
[[ -n $(template_annotation deployment/web restamp.dev/config-hash) ]] || fail "the webhook left no stamp"
eventually mentions mount/certs annotation deployment/web restamp.dev/applied
prints 1 revisions web

step "a change to the volume"
set_config secret vault second
# Only so as not to wait a minute for kubelet.
kubectl annotate pods --selector app.kubernetes.io/component=daemon sync=now
eventually prints 2 revisions web
rolled_out deployment/web
eventually prints Current state deployment/web
prints 2 revisions web
