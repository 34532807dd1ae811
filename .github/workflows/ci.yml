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
    strategy:
      fail-fast: false
      matrix:
        # The versions that Kubernetes supports. The job above has 1.34.
        kubernetes: ["1.35", "1.36", "1.37", "1.38"]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      # kind publishes an image only for the versions that there were at its own release.
      - name: Make a cluster of the newest patch release
        env:
          MINOR: ${{ matrix.kubernetes }}
        run: |
          version=$(curl --fail --silent --show-error --location --retry 3 "https://dl.k8s.io/release/stable-$MINOR.txt")
          kind build node-image --type release --image localhost/node:test "$version"
          kind create cluster --name restamp --image localhost/node:test --wait 5m
      - run: tests/e2e/run --kind restamp '*' newer-fields
