# One image for every role: Tidegate, and the folder that holds your app.
#   docker build -f infra/Dockerfile --build-arg APP_DIR=path/to/app -t tidegate-app:1 .
ARG PYTHON_VERSION=3.11

# The full image has a compiler, for platforms where a dependency has no wheel.
FROM python:${PYTHON_VERSION}-bookworm AS build
ARG APP_DIR=examples
RUN python -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY schemas schemas
COPY processors processors
COPY topology topology
COPY infra infra
COPY tidegate tidegate
RUN pip install --no-cache-dir --constraint constraints.txt .
WORKDIR /app
COPY ${APP_DIR} .
RUN if [ -f requirements.txt ]; then pip install --no-cache-dir -r requirements.txt; fi

FROM python:${PYTHON_VERSION}-slim-bookworm
RUN groupadd --gid 10001 tidegate \
    && useradd --uid 10001 --gid 10001 --no-log-init --no-create-home tidegate \
    && install -d -o 10001 -g 10001 /var/lib/tidegate
COPY --from=build /opt/venv /opt/venv
COPY --from=build /app /app
ENV PATH=/opt/venv/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    TIDEGATE_STATE_DIR=/var/lib/tidegate
WORKDIR /app
USER 10001:10001
ENTRYPOINT ["tidegate"]
CMD ["--help"]
