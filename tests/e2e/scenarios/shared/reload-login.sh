# shellcheck shell=bash
# needs: nginx
# A reload endpoint with a self-signed certificate and basic auth is reached with files that the app mounts.

# shellcheck source=tests/e2e/nginx.sh
source tests/e2e/nginx.sh
# shellcheck source=tests/e2e/sidecar.sh
source tests/e2e/sidecar.sh
enable_namespace
eventually kubectl get secret restamp-key
new_certificate first
set_tls first first 86400
set_config configmap extra first
guarded='auth_basic reload; auth_basic_user_file /config/users; try_files /healthz =404;'
kubectl create configmap settings --from-literal "nginx.conf=$(nginx_conf "$guarded")" --from-literal 'users=me:{PLAIN}hunter2'
kubectl create secret generic login --from-literal password=hunter2 --from-literal other=unmounted
nginx_app web 'mkdir /tmp/www; touch /tmp/www/healthz; exec nginx -e stderr -c /config/nginx.conf' | jq '
  del(.metadata.annotations) | .spec.replicas = 1
  | .spec.template.metadata.annotations["restamp.dev/reload"] =
    "GET https://localhost:8443/ ca-file=/tls/tls.crt username=me password-file=/etc/password"
  | .spec.template.spec.volumes += [{name: "login", secret: {secretName: "login"}}]
  | .spec.template.spec.containers[0].volumeMounts += [{name: "login", mountPath: "/etc/password", subPath: "password"}]' |
  kubectl apply -f -
rolled_out deployment/web
eventually prints Current state deployment/web

step "an app that no longer takes the password gets a rollout"
set_key settings users 'me:{PLAIN}changed'
eventually mentions 'it answered 401' events web
eventually prints 2 revisions web
eventually prints Current state deployment/web
set_key settings users 'me:{PLAIN}hunter2'
eventually prints 1 reloads web
eventually prints Current state deployment/web
eventually prints 1 pod_count web
before=$(pods web)

step "a new certificate, while the app still serves the old one"
new_certificate second
set_tls second second 86400
eventually prints 2 reloads web
eventually prints Current state deployment/web
prints "$before" pods web
kubectl delete deployments --all
