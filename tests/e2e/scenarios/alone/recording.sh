# shellcheck shell=bash
# only by name
# The README's recording, at the chart's defaults. tests/e2e/record runs this, and sets RECORDING.

repository=$PWD
trap 'kubectl delete namespace shop --wait=false --ignore-not-found' EXIT
helm install restamp manifests/chart --namespace restamp --create-namespace --wait
await_restamp

# The tutorial's app as a chart, with a checksum as most charts have one.
mkdir -p "$SCRATCH/shop/templates"
printf 'apiVersion: v2\nname: shop\nversion: 1.0.0\n' >"$SCRATCH/shop/Chart.yaml"
sed -e 's,image: busybox.*,image: localhost/busybox:test,' -e 's/"8080"/"{{ .Values.port }}"/' \
  -e 's,^      labels: .*,&\n      annotations: {checksum/config: "{{ toString .Values.port | sha256sum }}"},' \
  examples/tutorial/shop.yaml >"$SCRATCH/shop/templates/shop.yaml"
cd "$SCRATCH" || exit
kubectl config set-context --current --namespace shop
helm install shop ./shop --create-namespace --set port=8080 --wait

# The recorder stops when its input ends, so it gets a pipe that stays open.
mkfifo keyboard
termtosvg record "${RECORDING:?run tests/e2e/record}" --screen-geometry 110x26 \
  --command "bash $repository/tests/e2e/recording.sh" <>keyboard
prints 3 kubectl get secrets --selector owner=helm -o 'go-template={{len .items}}'
for app in api web; do prints Current state "deployment/$app"; done
prints 2 revisions web # the first, and the fix
