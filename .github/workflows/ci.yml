name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - name: Use the tools that the tests install, and not the runner's versions
        run: |
          echo "$CONDA/condabin" >>"$GITHUB_PATH"
          for tool in helm kubectl kustomize; do sudo rm -f "/usr/bin/$tool" "/usr/local/bin/$tool"; done
      - run: sudo apt-get update && sudo apt-get install --yes --no-install-recommends prometheus # for promtool
      - run: .ci/run no-node

  # The project's own node needs cgroup v1, which hosted runners lack.
  pods:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: kind create cluster --name restamp --wait 5m
      - run: tests/e2e/run --kind restamp
