# Any base with Python 3.11 or later and its venv module will do.
ARG BASE_IMAGE=docker.io/library/python:3.11-slim-bookworm

# Dependencies and source are separate layers, so that a change to the source rebuilds and ships only the small one.
FROM ${BASE_IMAGE} AS dependencies
ARG PIP_INDEX_URL
ARG PIP_CERT
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python3 -m venv /opt/build \
    && /opt/build/bin/pip install --quiet pip==25.2 setuptools==80.9.0 \
    && python3 -m venv --without-pip /opt/shunter
COPY requirements/runtime.txt /opt/build/
RUN /opt/build/bin/pip --python /opt/shunter/bin/python install --quiet --no-deps --only-binary :all: \
    --requirement /opt/build/runtime.txt

FROM dependencies AS application
COPY . /source
RUN /opt/build/bin/pip wheel --quiet --no-deps --no-build-isolation --wheel-dir /wheels /source \
    && /opt/build/bin/pip --python /opt/shunter/bin/python install --quiet --no-deps --root /staged /wheels/*.whl

FROM ${BASE_IMAGE}
COPY --from=dependencies /opt/shunter /opt/shunter
COPY --from=application /staged/opt/shunter /opt/shunter
ENV PATH=/opt/shunter/bin:/usr/local/bin:/usr/bin:/bin PYTHONUNBUFFERED=1
# A number, because the kubelet cannot check `runAsNonRoot` against a name.
USER 65532:65532
ENTRYPOINT ["shunter"]
CMD ["run"]
