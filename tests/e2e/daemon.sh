# shellcheck shell=bash
# For scenarios that need a daemon with other flags, or one to kill. Its Lease keeps the chart's daemon out of $NS.

own_daemon() { # [daemon options]
  own_daemon_at_defaults --debounce 1s --min-interval 0s "$@"
}

own_daemon_at_defaults() { # [daemon options]
  daemon_options=("$@")
  restamp daemon --namespace "$NS" --admin-listen 127.0.0.1:0 "$@" &
  daemon_pid=$!
  trap 'kill "$daemon_pid"' EXIT
  eventually kubectl get lease restamp
}

# Kills it as a crash would, and starts another.
kill_own_daemon() {
  kill -KILL "$daemon_pid"
  own_daemon_at_defaults "${daemon_options[@]}"
}
