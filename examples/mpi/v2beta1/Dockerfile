FROM docker.io/library/debian:12-slim
# ssh must not ask about a host that is new to it, and sshd must accept a key in a folder that Kubernetes mounts.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends openmpi-bin python3-mpi4py openssh-client openssh-server \
 && rm -rf /var/lib/apt/lists/* \
 && mkdir -p /run/sshd \
 && printf 'StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n' > /etc/ssh/ssh_config.d/mpi.conf \
 && printf 'StrictModes no\n' > /etc/ssh/sshd_config.d/mpi.conf
COPY train.py /example/train.py
