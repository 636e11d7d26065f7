# Build from the top of the checkout: docker build -f docker/Dockerfile -t streamlabel .
FROM python:3.13-slim AS build
# Extras to install, such as "ccxt,alpaca".
ARG EXTRAS=""
COPY . /src
RUN python -m venv /opt/streamlabel \
    && /opt/streamlabel/bin/pip install --no-cache-dir "/src${EXTRAS:+[$EXTRAS]}"

FROM python:3.13-slim
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /data streamlabel \
    && install -d -o 10001 -g 10001 -m 750 /data /replica
COPY --from=build /opt/streamlabel /opt/streamlabel
COPY --from=litestream/litestream:0.5.10 /usr/local/bin/litestream /usr/local/bin/

ENV PATH=/opt/streamlabel/bin:$PATH
# The image has a kernel for the processor that built it. Any other compiles its own into the volume.
ENV NUMBA_CACHE_DIR=/data/kernel
ENV STREAMLABEL_METRICS_PORT=9464

USER 10001:10001
# The state file goes in the working folder.
WORKDIR /data
VOLUME /data

HEALTHCHECK --interval=10s --timeout=10s --start-period=120s CMD ["python", "-c", "\
import http.client, os, sys; \
service = http.client.HTTPConnection('127.0.0.1', int(os.environ['STREAMLABEL_METRICS_PORT'])); \
service.request('GET', '/health'); \
answer = service.getresponse(); \
print(answer.read().decode()); \
sys.exit(answer.status != 200)"]

ENTRYPOINT ["streamlabel"]
CMD ["serve"]
