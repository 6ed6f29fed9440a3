# The image holds the binary, the glibc libraries that it links to, and the public certificate authorities.
# Each platform is built by its own compiler, so nothing here names an architecture.
ARG RUST_IMAGE=docker.io/library/rust:1.95-slim-bookworm

FROM ${RUST_IMAGE} AS build
ARG TARGETARCH
ARG BUILDARCH
# A .profdata file in the build's context, to use in place of training. An emulated build without one is plain.
ARG PROFILE
RUN apt-get update -qq \
    && apt-get install -y -qq --no-install-recommends curl iproute2 nghttp2-client wrk \
    && rustup component add llvm-tools
WORKDIR /source
COPY . .
# The caches keep dependencies downloaded and compiled from one build to the next.
RUN --mount=type=cache,id=postern-registry,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,id=postern-target-${TARGETARCH},target=/source/target,sharing=locked \
    if [ -n "$PROFILE" ]; then set -- --profile "$PROFILE"; elif [ "$TARGETARCH" != "$BUILDARCH" ]; then set -- --plain; fi \
    && binary=$(scripts/build-release "$@") \
    && install -D "$binary" /image/usr/local/bin/postern

# The package records let a vulnerability scanner see which glibc this is.
RUN set -eu; \
    libraries=$(ldd /image/usr/local/bin/postern | grep -o '/[^ ]*'); \
    cp --parents --dereference $libraries /etc/ssl/certs/ca-certificates.crt /etc/os-release /image; \
    mkdir -p /image/var/lib/dpkg/status.d; \
    for package in libc6 libgcc-s1 ca-certificates; do \
        dpkg-query --status $package > /image/var/lib/dpkg/status.d/$package; \
        install -D -m 644 /usr/share/doc/$package/copyright /image/usr/share/doc/$package/copyright; \
    done; \
    install -D -m 644 LICENSE /image/usr/share/doc/postern/LICENSE; \
    install -d -m 1777 /image/tmp; \
    echo 'hosts: files dns' > /image/etc/nsswitch.conf

FROM scratch
LABEL org.opencontainers.image.title="postern" \
      org.opencontainers.image.description="A lightweight Kubernetes ingress controller and L7 proxy" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /image /
USER 65532:65532
EXPOSE 8080 8443 10254
ENTRYPOINT ["/usr/local/bin/postern"]
CMD ["serve"]
