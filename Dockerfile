ARG PYTHON_IMAGE=python:3.11-slim-bookworm

FROM ${PYTHON_IMAGE} AS build
# --build-arg EXTRAS=dask gives the image for a server with --scheduler, and for its cluster.
ARG EXTRAS=""
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY client client
COPY service service
RUN python -m venv /opt/covey \
    && /opt/covey/bin/pip install --no-cache-dir --constraint constraints.txt ".${EXTRAS:+[$EXTRAS]}"

FROM ${PYTHON_IMAGE}
COPY --from=build /opt/covey /opt/covey
# A new volume takes its directory's mode, so any user id can write to these.
RUN install -d -m 1777 /var/lib/covey /var/cache/covey
ENV PATH=/opt/covey/bin:$PATH \
    COVEY_LISTEN=0.0.0.0:50051 \
    COVEY_METRICS_LISTEN=0.0.0.0:9464 \
    COVEY_STORE=/var/lib/covey/store \
    COVEY_CACHE_DIR=/var/cache/covey
# Kernels are compiled for the exact CPU, so their cache cannot be part of the image.
VOLUME /var/cache/covey
USER 10001:10001
EXPOSE 50051 9464
HEALTHCHECK --start-period=300s --timeout=10s \
    CMD ["python", "-m", "covey_service.rpc.health_check"]
ENTRYPOINT ["covey"]
CMD ["serve"]
