"""Who can reach the sandbox, and what its control plane offers to tests."""

import ssl
from contextlib import closing
from http.client import HTTPException, HTTPSConnection
from urllib.parse import urlsplit

import psutil
import pytest

from shunter.informers.resources import CONFIG_MAPS, NODES
from shunter.sandbox.admin import SERVICE_ACCOUNTS, AdminClient, RefusedError
from shunter.sandbox.control_plane import ControlPlane
from tests.support.etcd import compact, new_revision


def status_without_token(address, path, authority, identity=None):
    tls = ssl.create_default_context(cafile=authority.certificate)
    if identity:
        tls.load_cert_chain(identity.certificate, identity.key)
    with closing(HTTPSConnection(address, context=tls, timeout=30)) as connection:
        try:
            connection.request("GET", path)
            return connection.getresponse().status
        except (ssl.SSLError, ConnectionError, HTTPException):
            return "hung up"


def test_everything_listens_on_loopback_only(cluster):
    addresses = {
        connection.laddr.ip
        for process in cluster.control_plane.processes.values()
        for connection in psutil.Process(process.pid).net_connections()
        if connection.status == psutil.CONN_LISTEN
    }

    assert addresses == {"127.0.0.1"}


def test_no_server_answers_without_its_credentials(cluster):
    plane = cluster.control_plane
    etcd = urlsplit(plane.etcd.url).netloc
    node = f"127.0.0.1:{plane.api.get(NODES, None, 'sandbox')['status']['daemonEndpoints']['kubeletEndpoint']['Port']}"
    member = plane.authority.issue("member")

    assert status_without_token(urlsplit(plane.server).netloc, "/version", plane.authority) == 401
    assert status_without_token(etcd, "/version", plane.etcd.authority, plane.etcd.identity) == 200
    assert status_without_token(etcd, "/version", plane.etcd.authority, member) == "hung up"
    assert status_without_token(etcd, "/version", plane.etcd.authority) == "hung up"
    assert status_without_token(node, "/pods", plane.authority, member) == 400
    assert status_without_token(node, "/pods", plane.authority) == "hung up"


def test_a_service_accounts_token_is_recognised_and_has_no_rights(cluster, namespace):
    plane = cluster.control_plane
    token = plane.api.request("POST", SERVICE_ACCOUNTS.path(namespace, "default", "token"), {})["status"]["token"]

    review = plane.api.request("POST", "/apis/authentication.k8s.io/v1/tokenreviews", {"spec": {"token": token}})

    assert review["status"]["user"]["username"] == f"system:serviceaccount:{namespace}:default"
    with pytest.raises(RefusedError, match="403"):
        AdminClient(plane.server, plane.authority.certificate, token).list(CONFIG_MAPS, namespace)


def test_data_survives_an_api_server_restart_and_history_does_not_survive_compaction(tmp_path):
    with ControlPlane(tmp_path) as plane:
        created = plane.api.create(CONFIG_MAPS, "default", {"metadata": {"name": "kept"}})
        as_it_was = {"resourceVersion": created["metadata"]["resourceVersion"], "resourceVersionMatch": "Exact"}

        plane.stop_api_server()
        assert not plane.api.answers("/version")
        compact(plane.etcd, new_revision(plane.etcd))
        plane.start_api_server()

        assert plane.api.get(CONFIG_MAPS, "default", "kept") == created
        with pytest.raises(RefusedError, match="410"):
            plane.api.list(CONFIG_MAPS, "default", **as_it_was)
