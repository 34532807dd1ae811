name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install the compilers and the emulator
        run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
          release/add-target arm64
          sudo apt-get install -qq qemu-user
      - name: Build
        run: |
          release/build --tag "$GITHUB_REF_NAME" --image "ghcr.io/${GITHUB_REPOSITORY,,}" \
            --url "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME" target/dist
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: target/dist

  # Only this job may write, and it runs none of the dependencies' build scripts.
  publish:
    needs: [ci, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: release
      - run: sha256sum --check SHA256SUMS
      - name: Push the image
        run: |
          skopeo login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          version=${GITHUB_REF_NAME#v}
          skopeo copy --all "oci-archive:restamp-$version-image.tar" "docker://ghcr.io/${GITHUB_REPOSITORY,,}:$version"
      - name: Push the chart
        run: |
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push restamp-*.tgz "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
      - name: Create the release
        run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes restamp-* SHA256SUMS
