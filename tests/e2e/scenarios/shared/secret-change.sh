# shellcheck shell=bash
# The main job: a changed Secret reaches its reader's pods in one rollout, and nobody else's.

enable_namespace
eventually kubectl get secret restamp-key
set_config secret password first
set_config configmap colour blue
deploy_app reader secretRef password 2
deploy_app bystander configMapRef colour
prints first output reader
prints 1 revisions reader
[[ -n $(template_annotation deployment/reader restamp.dev/config-hash) ]] || fail "the webhook left no stamp"
bystanders=$(pods bystander)

step "a change to the Secret"
delivers secret password second reader
prints "$bystanders" pods bystander
mentions Current kubectl restamp status deployment/reader

step "a release that changes both Secret and template"
{
  kubectl create secret generic password --from-literal VALUE=third --dry-run=client -o json
  app_manifest reader secretRef password 2 | jq '.spec.template.metadata.labels.release = "2"'
} | kubectl apply -f -
eventually prints third output reader
eventually prints Current state deployment/reader
prints 3 revisions reader
