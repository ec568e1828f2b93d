# NVIDIA's CUDA image, with the tools that jobs would otherwise install on every run.
ARG BASE=nvidia/cuda:12.5.0-devel-ubuntu22.04
FROM $BASE
USER root

# The vendor's own Python stays the one that jobs get. Debian's is for a base that has none.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      ca-certificates ccache git ninja-build patchelf zstd \
      $(python3 -m pip --version >/dev/null 2>&1 || echo python3 python3-pip) \
 && rm -rf /var/lib/apt/lists/*
RUN PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir distro
