FROM docker.io/library/debian:12-slim
RUN apt-get update \
 && apt-get install --yes --no-install-recommends openmpi-bin python3-mpi4py \
 && rm -rf /var/lib/apt/lists/*
