# From the repository root:
#   docker build -f config/Dockerfile -t streamer .
#   docker run -p 127.0.0.1:8765:8765 -e STREAMER_TOKEN -v streamer:/var/lib/streamer streamer

FROM python:3.14-slim AS build
COPY pyproject.toml README.md constraints.txt /source/
COPY streamer /source/streamer
RUN python -m venv /opt/streamer \
    && /opt/streamer/bin/pip install --no-cache-dir --constraint /source/constraints.txt \
    "/source[avro,aws]"

FROM python:3.14-slim
RUN useradd --uid 10001 --no-create-home streamer \
    && install -d -o streamer -m 700 /var/lib/streamer
COPY --from=build /opt/streamer /opt/streamer
# Kernels are compiled for the host CPU, so they are cached in the volume, not in the image.
# VACUUM writes its temporary file there too, which allows a read-only root file system.
ENV PATH=/opt/streamer/bin:$PATH \
    NUMBA_CACHE_DIR=/var/lib/streamer/kernels \
    SQLITE_TMPDIR=/var/lib/streamer \
    STREAMER_STATE=/var/lib/streamer/state \
    STREAMER_LISTEN=0.0.0.0:8765
USER 10001
VOLUME /var/lib/streamer
EXPOSE 8765
# Requests /readyz on the port that process 1, or its descendant, listens on.
HEALTHCHECK --start-period=2m CMD ["python", "-m", "streamer.healthcheck", "1"]
ENTRYPOINT ["streamer"]
CMD ["run"]
