# The chart's values in every scenario: its defaults, with shorter waits and a more patient webhook.
daemon:
  debounce: 1s
  minInterval: 0s
# Tests keep the machine busy, and no pod may miss its pins or its sidecar for that.
webhook:
  timeoutSeconds: 9
