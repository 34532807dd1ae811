# Stands in for a Stakater Reloader with its default settings. `restamp migrate` prints the values for yours.

# Reloader needs no label on a namespace.
unlabelledNamespaces: annotated

kinds:
  cronjobs: {enabled: true}
  jobs: {enabled: true}

daemon:
  # Reloaded Events, and the reloader_* counters.
  extraArgs: [--reloader-telemetry]
