# Any base with Python 3.11 or later, its venv module and libstdc++ will do.
ARG BASE_IMAGE=docker.io/library/python:3.11-slim-bookworm

# For another package index, pass `--secret id=pip.conf,src=FILE`. Unlike an argument, it leaves no trace in the image.
FROM ${BASE_IMAGE} AS dependencies
COPY requirements/runtime.txt /opt/shunter/runtime.txt
# py-rattler, 85 MB, only downloads the programs of `shunter sandbox`.
RUN --mount=type=secret,id=pip.conf,target=/etc/pip.conf \
    sed -i '/^py-rattler==/d' /opt/shunter/runtime.txt \
    && python3 -m venv /opt/shunter \
    && /opt/shunter/bin/pip install --quiet --no-cache-dir --disable-pip-version-check --no-deps --only-binary :all: \
        --requirement /opt/shunter/runtime.txt \
    && /opt/shunter/bin/pip uninstall --quiet --yes pip setuptools \
    && /opt/shunter/bin/python -c "import re2"

FROM ${BASE_IMAGE} AS build
RUN --mount=type=secret,id=pip.conf,target=/etc/pip.conf \
    python3 -m venv /opt/shunter \
    && /opt/shunter/bin/pip install --quiet --no-cache-dir --disable-pip-version-check setuptools==80.9.0
COPY . /source
RUN /opt/shunter/bin/pip install --quiet --no-index --no-deps --no-build-isolation --root /staged /source

# The source is the last layer, so that a change to it rebuilds and ships little.
FROM dependencies
ENV PATH=/opt/shunter/bin:/usr/local/bin:/usr/bin:/bin PYTHONUNBUFFERED=1
# A number, because the kubelet cannot check `runAsNonRoot` against a name.
USER 65532:65532
ENTRYPOINT ["shunter"]
CMD ["run"]
COPY --from=build /staged/opt/shunter /opt/shunter
