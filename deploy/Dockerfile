# From the repository's root: docker build -f deploy/Dockerfile -t sweeper:0.1.0 .
# BASE is any glibc image with Python 3.11 or newer and its venv module.
# To install from a mirror, add: --secret id=pip.conf,src=FILE
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PATH=/opt/tools/bin:$PATH
WORKDIR /src

# The dependencies come first, so that a change to the source does not install them again.
COPY pyproject.toml uv.lock ./
RUN --mount=type=secret,id=pip.conf,target=/etc/pip.conf \
    python3 -m venv --without-pip /opt/sweeper \
    && python3 -m venv /opt/tools \
    && pip install --quiet 'uv>=0.13,<0.14' \
    && uv export --quiet --frozen --no-dev --no-emit-project --extra kafka --extra nats \
        --output-file locked.txt \
    && pip --python /opt/sweeper install --quiet --require-hashes --requirement locked.txt

COPY README.md ./
COPY sweeper sweeper
COPY jobs jobs
RUN --mount=type=secret,id=pip.conf,target=/etc/pip.conf \
    pip --python /opt/sweeper install --quiet --no-deps .

FROM ${BASE}
RUN useradd --uid 10001 --user-group --home-dir /var/lib/sweeper --no-create-home sweeper \
    && install -d -o sweeper -g sweeper /var/lib/sweeper
COPY --from=build /opt/sweeper /opt/sweeper
ENV PATH=/opt/sweeper/bin:$PATH SWEEPER_CONFIG=/etc/sweeper/sweeper.toml PYTHONUNBUFFERED=1
# A number, because Kubernetes cannot tell whether a name is root.
USER 10001:10001
WORKDIR /var/lib/sweeper
EXPOSE 9464
ENTRYPOINT ["sweeper"]
CMD ["worker", "--listen", "0.0.0.0:9464"]
