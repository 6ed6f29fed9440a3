# The image holds the binary, the libraries that it links to, and the public certificate authorities.
# `--target waf` gives the one with ModSecurity and the Core Rule Set.
# Each platform is built by its own compiler, so nothing here names an architecture.
ARG RUST_IMAGE=docker.io/library/rust:1.95-slim-bookworm

FROM ${RUST_IMAGE} AS source
RUN apt-get update -qq \
    && apt-get install -y -qq --no-install-recommends curl iproute2 nghttp2-client valgrind wrk \
    && rustup component add llvm-tools
WORKDIR /source
COPY . .

FROM source AS build-waf
ARG TARGETARCH
ARG BUILDARCH
ARG PROFILE
RUN apt-get install -y -qq --no-install-recommends libmodsecurity-dev modsecurity-crs pkg-config
RUN --mount=type=cache,id=postern-registry,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,id=postern-waf-target-${TARGETARCH},target=/source/target,sharing=locked \
    scripts/fill-image /image --features waf \
    && cp --parents --recursive --dereference /etc/modsecurity/crs /usr/share/modsecurity-crs/rules \
        /usr/share/doc/modsecurity-crs/copyright /image

FROM source AS build
ARG TARGETARCH
ARG BUILDARCH
# A .profdata file in the build's context, to use in place of training. An emulated build without one is plain.
ARG PROFILE
# The caches keep dependencies downloaded and compiled from one build to the next.
RUN --mount=type=cache,id=postern-registry,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,id=postern-target-${TARGETARCH},target=/source/target,sharing=locked \
    scripts/fill-image /image

FROM scratch AS empty
LABEL org.opencontainers.image.title="postern" \
      org.opencontainers.image.description="A lightweight Kubernetes ingress controller and L7 proxy" \
      org.opencontainers.image.licenses="Apache-2.0"
USER 65532:65532
EXPOSE 8080 8443 10254
ENTRYPOINT ["/usr/local/bin/postern"]
CMD ["serve"]

FROM empty AS waf
COPY --from=build-waf /image /

FROM empty
COPY --from=build /image /
