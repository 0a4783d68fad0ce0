"""A real Prometheus, and promtool."""

import json
import shutil
import tempfile
from contextlib import chdir, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

from shunter.sandbox.processes import LOOPBACK, Process, free_port
from shunter.sandbox.programs import cache_folder, ensure_programs
from tests.support.node.host import ClusterError, locked, run


def ensure_promtool():
    """conda-forge's Prometheus lacks it. Debian's is unpacked, not installed, which would start a service."""
    if found := shutil.which("promtool"):
        return Path(found)
    program = cache_folder() / "programs" / "promtool"
    with locked("promtool"):
        if not program.exists():
            if not shutil.which("apt-get"):
                raise ClusterError("Put promtool, which comes with Prometheus, on PATH.")
            with tempfile.TemporaryDirectory(dir=program.parent) as scratch, chdir(scratch):
                run("apt-get", "download", "prometheus")
                run("dpkg-deb", "--extract", *Path().glob("*.deb"), ".")
                Path("usr/bin/promtool").rename(program)
    return program


class Prometheus:
    def __init__(self):
        self.address = f"{LOOPBACK}:{free_port()}"

    def get(self, path, **parameters):
        connection = HTTPConnection(self.address, timeout=30)
        try:
            connection.request("GET", f"/api/v1/{path}?{urlencode(parameters)}")
            response = connection.getresponse()
            body = response.read()
        except ConnectionRefusedError:
            raise AssertionError("Prometheus does not listen") from None
        finally:
            connection.close()
        assert response.status == 200, body
        return json.loads(body)["data"]

    def values(self, query):
        return [float(series["value"][1]) for series in self.get("query", query=query)["result"]]


@contextmanager
def running_prometheus(cluster, namespace, rule_file, folder):
    """It finds pods by their annotations, and scrapes through the API server, which works from outside any cluster."""
    pod = "__meta_kubernetes_pod"
    annotation = f"{pod}_annotation_prometheus_io"
    job = {
        "job_name": "pods",
        "scheme": "https",
        "authorization": {"credentials": cluster.token},
        "tls_config": {"ca_file": str(cluster.authority)},
        "kubernetes_sd_configs": [
            {"role": "pod", "kubeconfig_file": str(cluster.kubeconfig), "namespaces": {"names": [namespace]}}
        ],
        "relabel_configs": [
            {"source_labels": [f"{annotation}_scrape"], "regex": "true", "action": "keep"},
            {"source_labels": ["__meta_kubernetes_namespace"], "target_label": "namespace"},
            {"source_labels": [f"{pod}_name"], "target_label": "pod"},
            {
                "source_labels": ["namespace", "pod", f"{annotation}_port", f"{annotation}_path"],
                "regex": "(.+);(.+);(.+);(.+)",
                "replacement": "/api/v1/namespaces/$1/pods/$2:$3/proxy$4",
                "target_label": "__metrics_path__",
            },
            {"replacement": cluster.server.removeprefix("https://"), "target_label": "__address__"},
        ],
    }
    timing = {"scrape_interval": "2s", "evaluation_interval": "2s"}
    config = folder / "prometheus.json"
    config.write_text(json.dumps({"global": timing, "rule_files": [str(rule_file)], "scrape_configs": [job]}))
    prometheus = Prometheus()
    command = [
        ensure_programs("prometheus")["prometheus"],
        f"--config.file={config}",
        f"--storage.tsdb.path={folder / 'data'}",
        f"--web.listen-address={prometheus.address}",
    ]
    with Process("Prometheus", command, folder / "prometheus.log"):
        yield prometheus
