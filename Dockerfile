# Builds one image for the operator, the agent and the CLI. The base needs Python 3.11 or later, with the venv module.
ARG BASE_IMAGE=python:3.13-slim

FROM ${BASE_IMAGE} AS build
USER 0
WORKDIR /source
COPY requirements requirements
RUN python3 -m venv /opt/builder \
 && /opt/builder/bin/pip install --no-cache-dir --constraint requirements/dev.txt hatchling \
 && python3 -m venv --without-pip /opt/tkm \
 && /opt/builder/bin/pip --python /opt/tkm/bin/python install --no-cache-dir --no-compile \
        --only-binary :all: --require-hashes --requirement requirements/runtime.txt
# botocore describes every AWS service, but TKM only logs in, and every new node has to pull this image.
RUN find /opt/tkm/lib/*/site-packages/botocore/data -mindepth 1 -maxdepth 1 -type d \
        ! -name ecr ! -name sts ! -name 'sso*' ! -name signin -exec rm -r {} +
COPY pyproject.toml README.md LICENSE ./
COPY tkm tkm
# With unchecked-hash, the bytecode stays valid even if a reproducible build resets the files' timestamps.
RUN /opt/builder/bin/hatchling build --target wheel \
 && /opt/builder/bin/pip --python /opt/tkm/bin/python install --no-cache-dir --no-compile --no-deps dist/*.whl \
 && python3 -m compileall -q -j 0 --invalidation-mode unchecked-hash /opt/tkm/lib

FROM ${BASE_IMAGE}
USER 0
# The agent runs mkfs.ext4, which Debian's slim images no longer include.
RUN PATH=$PATH:/usr/sbin:/sbin; \
    if command -v mkfs.ext4; then :; \
    elif command -v apt-get; then \
        apt-get update && apt-get install --yes --no-install-recommends e2fsprogs && rm -r /var/lib/apt/lists/*; \
    else echo "WARNING: the agent needs mkfs.ext4, so add e2fsprogs to the base image" >&2; fi
# Slim base images have no bytecode. With a read-only root filesystem, Python would otherwise compile the standard
# library again at every start.
RUN python3 -m compileall -q -j 0 -x '/(test|tests|idlelib|lib2to3|site-packages)/' \
        "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=build /opt/tkm /opt/tkm
COPY LICENSE /licenses/LICENSE

ARG VERSION=0.2.0
ARG RELEASE=1
ARG REVISION=unknown
ARG VENDOR="The Triton Kernel Manager project"
LABEL org.opencontainers.image.title="Triton Kernel Manager" \
      org.opencontainers.image.description="Warm GPU kernel caches for Kubernetes pods" \
      org.opencontainers.image.licenses="Apache-2.0" \
      org.opencontainers.image.vendor="${VENDOR}" \
      org.opencontainers.image.version="${VERSION}" \
      org.opencontainers.image.revision="${REVISION}" \
      name="triton-kernel-manager" \
      vendor="${VENDOR}" \
      maintainer="${VENDOR}" \
      version="${VERSION}" \
      release="${RELEASE}" \
      summary="Warm GPU kernel caches for Kubernetes pods" \
      description="The operator, node agent and command line of the Triton Kernel Manager"

ENV PATH=/opt/tkm/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
USER 65532:65532
WORKDIR /
ENTRYPOINT []
CMD ["tkm-operator"]
