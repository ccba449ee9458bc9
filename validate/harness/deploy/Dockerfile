# From the repository's root: docker build -t IMAGE -f validate/harness/deploy/Dockerfile validate/harness
# BASE must have the CUDA Toolkit and NCCL, and your fabric's libraries and NCCL plugin if it needs any.
ARG BASE=nvidia/cuda:13.0.1-devel-ubuntu24.04
FROM ${BASE}
RUN apt-get update && apt-get install -y --no-install-recommends cmake nlohmann-json3-dev libibverbs1 ibverbs-providers
COPY . /opt/gradwire-probe
RUN cmake -S /opt/gradwire-probe -B /opt/gradwire-probe/build && cmake --build /opt/gradwire-probe/build --parallel
ENV PATH=/opt/gradwire-probe/build:$PATH
