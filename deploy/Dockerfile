# From the top of the checkout: docker build -f deploy/Dockerfile --target site .
FROM python:3.11-slim-bookworm AS build
WORKDIR /src
COPY . .
# PyTorch's own index has the build without several gigabytes of GPU libraries.
RUN python -m venv /opt/fedvambn \
    && /opt/fedvambn/bin/pip install --no-cache-dir --constraint constraints.txt \
        --no-deps --index-url https://download.pytorch.org/whl/cpu torch \
    && /opt/fedvambn/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim-bookworm AS base
COPY --from=build /opt/fedvambn /opt/fedvambn
RUN useradd --uid 10001 --no-log-init --home-dir /var/lib/fedvambn --shell /usr/sbin/nologin fedvambn \
    && install -d -o fedvambn -g fedvambn -m 0700 /var/lib/fedvambn
ENV PATH=/opt/fedvambn/bin:$PATH
WORKDIR /var/lib/fedvambn
ENTRYPOINT ["fedvambn"]

FROM base AS coordinator
# Debian's current Caddy, with its security fixes.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends caddy \
    && rm -rf /var/lib/apt/lists/*
USER 10001:10001
EXPOSE 8443 8444
CMD ["coordinator", "run"]

FROM base AS site
USER 10001:10001
CMD ["site", "run"]
