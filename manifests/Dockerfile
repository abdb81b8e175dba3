# From the repository's root:
#   docker build -f manifests/Dockerfile -t steerbot .
#   docker run -d --restart on-failure:20 --stop-timeout 30 -v steerbot:/data -v "$PWD/.env:/etc/steerbot/.env:ro" steerbot
# The container's user, 10001, must be able to read that file.
#
# A container's defaults keep bubblewrap from working, and then every shell command asks for approval. To allow it:
#   Docker: --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined
#   Podman: --security-opt 'unmask=/proc/*'
# For approved commands to use protocols other than HTTP, add --device /dev/net/tun.
ARG BASE=docker.io/library/debian:bookworm-slim
FROM ${BASE}

# Agents' commands can use what is installed here. Add your projects' toolchains: --build-arg PACKAGES="nodejs npm"
ARG PACKAGES=""
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        bubblewrap ca-certificates curl git git-lfs iproute2 openssh-client python3 python3-venv ripgrep slirp4netns tini ${PACKAGES} \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home steerbot \
    && install -d -m 700 -o steerbot -g steerbot /data

COPY . /usr/src/steerbot
RUN python3 -m venv /opt/steerbot \
    && /opt/steerbot/bin/pip install --no-cache-dir --constraint /usr/src/steerbot/constraints.txt \
        '/usr/src/steerbot[acp,kubernetes,otel,postgres]' \
    && ln -s /opt/steerbot/bin/steerbot /usr/local/bin/

WORKDIR /etc/steerbot
USER 10001
ENV STEERBOT_DATA_DIR=/data STEERBOT_HEALTH_PORT=9464
VOLUME /data
HEALTHCHECK --start-period=30s CMD curl --fail --silent "http://127.0.0.1:$STEERBOT_HEALTH_PORT/health" || exit 1
# A killed sandbox leaves its first process for the container's init to collect.
ENTRYPOINT ["tini", "--", "steerbot"]
CMD ["serve"]
