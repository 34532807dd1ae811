# The builder needs Rust, bash, a C compiler, static glibc 2.36 or later and the public CA roots. Name another to build offline.
ARG BUILD_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=scratch

# It cross-compiles for `--platform linux/amd64,linux/arm64`, since a compiler under emulation is many times slower.
FROM --platform=$BUILDPLATFORM ${BUILD_IMAGE} AS build
ARG TARGETARCH
WORKDIR /src
COPY release/add-target release/
RUN release/add-target "$TARGETARCH"
COPY . .
RUN --mount=type=cache,id=restamp-target,target=/src/target,sharing=locked \
    release/compile "$TARGETARCH" /out/restamp \
    && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/ca-certificates.crt

FROM ${RUNTIME_IMAGE}
LABEL org.opencontainers.image.title="restamp" \
      org.opencontainers.image.description="Delivers changes to Kubernetes ConfigMaps and Secrets once, checked, pinned and with rollback" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /out/ /
# Numeric, because there is no passwd file and kubelet must be able to verify runAsNonRoot.
USER 65532:65532
EXPOSE 8443 9090
ENTRYPOINT ["/restamp"]
