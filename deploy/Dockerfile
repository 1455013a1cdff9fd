# From the top of the repository: docker build -f deploy/Dockerfile -t melwire:0.1.0 .
FROM python:3.14-slim AS build
COPY . /src
RUN python -m venv /opt/melwire && /opt/melwire/bin/pip install --no-cache-dir "/src[server,load]"

FROM python:3.14-slim
RUN useradd --uid 10001 --no-create-home --home-dir /var/cache/melwire --shell /usr/sbin/nologin melwire \
    && install -d -o melwire -g melwire /var/cache/melwire /var/spool/melwire
COPY --from=build /opt/melwire /opt/melwire
COPY deploy/healthcheck.py /opt/melwire/healthcheck.py
# The download, the converted model and the compiled kernels go to one volume. Uploads go to another,
# since /tmp may be a tmpfs. The server needs MELWIRE_TLS_CERT and MELWIRE_TLS_KEY, or MELWIRE_ALLOW_PLAINTEXT
# behind a TLS proxy, as in docker-compose.yml.
ENV PATH=/opt/melwire/bin:$PATH \
    XDG_CACHE_HOME=/var/cache/melwire \
    NUMBA_CACHE_DIR=/var/cache/melwire/numba \
    TMPDIR=/var/spool/melwire \
    MELWIRE_HOST=0.0.0.0 \
    MELWIRE_LOG_FORMAT=json
USER 10001:10001
VOLUME /var/cache/melwire /var/spool/melwire
EXPOSE 8800 8801
# The first start downloads and converts the model.
HEALTHCHECK --interval=5s --timeout=10s --start-period=30m CMD ["python", "/opt/melwire/healthcheck.py"]
ENTRYPOINT ["melwire"]
CMD ["serve"]
