# The builder needs Rust, a C compiler, static glibc 2.36 or later and the public CA roots. Name another to build offline.
ARG BUILD_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=scratch

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
# An explicit --target keeps crt-static away from the proc macros, which cannot be linked that way.
# Packed relocations spare every process, and so every sidecar, 0.4 MiB.
RUN --mount=type=cache,id=restamp-target,target=/src/target,sharing=locked \
    target=$(rustc --print host-tuple) \
    && export RUSTFLAGS="-C target-feature=+crt-static -C link-arg=-Wl,-z,pack-relative-relocs" \
    && cargo build --release --locked --package restamp --target "$target" \
    && install -D -m 755 "target/$target/release/restamp" /out/restamp \
    && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/ca-certificates.crt

FROM ${RUNTIME_IMAGE}
LABEL org.opencontainers.image.title="restamp" \
      org.opencontainers.image.description="Restarts Kubernetes workloads exactly once when their ConfigMaps or Secrets change" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /out/ /
# Numeric, because there is no passwd file and kubelet must be able to verify runAsNonRoot.
USER 65532:65532
EXPOSE 8443 9090
ENTRYPOINT ["/restamp"]
