"""Lets a process on this machine act as a pod would, so that a missing right shows in the tests."""

from shunter.sandbox.credentials import write_kubeconfig


def kubeconfig_of(namespace, service_account, folder):
    cluster = namespace.cluster
    token = namespace.kubectl("create", "token", service_account, "--duration=2h").strip()
    path = folder / f"{service_account}.kubeconfig"
    return write_kubeconfig(path, cluster.server, cluster.authority, token, str(namespace))
