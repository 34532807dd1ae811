# shellcheck shell=bash
# What the scenarios about the sidecar share.

# files_app NAME REPLICAS ANNOTATION VALUE SCRIPT: a Deployment that mounts the ConfigMap NAME at /config, has an empty
# /files, and runs SCRIPT in the background.
files_app() {
  app_manifest "$1" configMapRef "$1" "$2" | jq --arg name "$1" --arg key "$3" --arg value "$4" --arg script "$5" '
    .spec.template |= (
      .metadata.annotations[$key] = $value
      | .spec.volumes = [{name: "config", configMap: {name: $name}}, {name: "files", emptyDir: {}}]
      | .spec.containers[0] |= (
        del(.envFrom)
        | .volumeMounts = [{name: "config", mountPath: "/config"}, {name: "files", mountPath: "/files"}]
        | .command[2] = "trap exit TERM; \($script); sleep 86400 & while :; do wait; done"))'
}

# signalled_app NAME REPLICAS: prints its config at start, and on SIGHUP.
signalled_app() {
  files_app "$1" "$2" restamp.dev/reload signal:HUP@app 'show() { cat /config/VALUE; echo; }; trap show HUP; show'
}

# served_app NAME REPLICAS: prints its config at start, and on a request, which it refuses if the config is "refused".
served_app() {
  # shellcheck disable=SC2016
  files_app "$1" "$2" restamp.dev/reload http://localhost:8080/cgi-bin/reload '
    mkdir /files/cgi-bin; cd /files
    printf "%s\n" "#!/bin/sh" "grep -q refused /config/VALUE && exec printf \"Status: 500 No\r\n\r\n\"" \
      "echo \$(cat /config/VALUE) >&2" "printf \"Status: 200 OK\r\n\r\n\"" >cgi-bin/reload
    chmod +x cgi-bin/reload
    { httpd -f -p 127.0.0.1:8080 & }; cat /config/VALUE; echo'
}

# app_pods APP: as pod/NAME.
app_pods() { kubectl get pods --selector "app=$1" -o name; }

# events APP: the messages about its Deployment.
events() { kubectl get events --field-selector "involvedObject.name=$1" -o 'jsonpath={.items[*].message}'; }

# reloads APP: the distinct counts that its sidecars report.
reloads() {
  local pod
  for pod in $(app_pods "$1"); do
    kubectl get --raw "/api/v1/namespaces/$NS/pods/${pod#pod/}:9797/proxy/status" | jq .reloads
  done | sort -u
}
