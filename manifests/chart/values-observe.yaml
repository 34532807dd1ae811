# For an evaluation: restamp logs what it would restart, and has no permission to change anything.
unlabelledNamespaces: all
webhook:
  enabled: false
daemon:
  dryRun: true
  replicas: 1
