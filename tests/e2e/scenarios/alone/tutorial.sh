# shellcheck shell=bash
# The commands in the console blocks of docs/tutorial.md, at default flags, print what the page shows.

repository=$PWD
export IMAGE=localhost/restamp
trap 'kubectl delete namespace shop --wait=false --ignore-not-found' EXIT

# The page starts with no managed namespace, and earlier scenarios may have left some.
eventually kubectl label namespaces --selector restamp.dev/e2e restamp.dev/enabled-

# The page's paths, but with an app whose image the node has.
mkdir -p "$SCRATCH/manifests" "$SCRATCH/examples/tutorial"
ln -s "$repository/manifests/chart" "$SCRATCH/manifests/chart"
sed 's,image: busybox.*,image: localhost/busybox:test,' examples/tutorial/shop.yaml >"$SCRATCH/examples/tutorial/shop.yaml"
cd "$SCRATCH" || exit

# Takes out what differs between runs: the names of pods, times, and so the widths of columns and where a cell is wrapped.
steady() {
  sed -zE 's/\n {14}([^ ])/ \1/g' |
    sed -E 's/\b(api|web)-[a-z0-9]+-[a-z0-9]{5}\b/\1-POD/g; s/[0-9-]{10}T[0-9:]{8}Z/TIME/g; s/[0-9]+[sm] ago/AGE/; s/ +/ /g; s/ $//'
}

# shows COMMAND EXPECTED: the command succeeds, and prints that. A line `...` stands for any lines, or none.
shows() {
  local actual line pattern=''
  actual=$(bash -c "$1" 2>&1 </dev/null) || { echo "$actual"; return 1; }
  while IFS= read -r line; do
    if [[ $line == ... ]]; then pattern+='*'; else pattern+=$line$'\n'; fi
  done < <(printf %s "$2" | steady | sed 's/[][*?\\(]/\\&/g')
  # shellcheck disable=SC2053 # the right side is a pattern
  [[ $(steady <<<"$actual")$'\n' == $pattern ]] || { printf 'the page has:\n%s\nbut it printed:\n%s\n' "$2" "$actual"; return 1; }
}

# A reader of the page takes time between commands, so one that only looks is repeated until the cluster has caught up.
run_command() {
  step "$1"
  case $1 in
  *--wait*) shows "$1" "$2" ;;
  restamp* | 'kubectl exec'*) eventually shows "$1" "$2" ;;
  *) shows "$1" "$2" ;;
  esac
}

# follow_until HEADING: runs the page's commands, as far as that heading.
follow_until() {
  local line command='' expected='' in_console=''
  while IFS= read -r line; do
    if [[ $line == "## $1" ]]; then return; fi
    if [[ -n $command && ($line == '$ '* || $line == '```') ]]; then
      run_command "$command" "$expected"
      command=''
    fi
    case $in_console:$line in
    ':```console') in_console=yes ;;
    'yes:```') in_console='' ;;
    'yes:$ '*) command=${line#'$ '} expected='' ;;
    yes:*) expected+=$line$'\n' ;;
    esac
  done <"$repository/docs/tutorial.md"
  fail "the tutorial has no heading '$1'"
}

follow_until 'Clean up'
step "web was restarted once in all, as the page says"
kubectl config set-context --current --namespace shop
prints 2 annotation deployment/web deployment.kubernetes.io/revision
