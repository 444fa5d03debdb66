# One image for Ray's head, its workers and graphspan. From the root of the checkout:
#
#   docker build -f deploy/Dockerfile -t graphspan:0.2.0 .
#
# For NVIDIA GPUs, add: --build-arg PACKAGES='cupy-cuda12x[ctk]>=14.2'
FROM python:3.11-slim AS wheel
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev
WORKDIR /source
COPY pyproject.toml setup.py MANIFEST.in README.md ./
COPY graphspan graphspan
COPY cluster cluster
COPY master master
COPY placement placement
COPY worker worker
RUN pip wheel --no-deps --wheel-dir /wheels .

FROM python:3.11-slim
# KubeRay's health probes run wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/*
ARG PACKAGES=""
COPY --from=wheel /wheels /wheels
RUN pip install --no-cache-dir 'ray[default]' /wheels/graphspan-*.whl $PACKAGES
RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
ENV RAY_USAGE_STATS_ENABLED=0
EXPOSE 7470
CMD ["graphspan", "--help"]
