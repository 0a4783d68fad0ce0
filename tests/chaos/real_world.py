"""A storm on a real control plane, with two operator processes under leader election.

Two API servers share one etcd. The operators reach one through the proxy, and that one gets killed. The independent
watch, the kubelet and the garbage collector use the other, so the cluster moves on while the operators are cut off.
"""

import asyncio
import itertools
import signal
from contextlib import ExitStack, asynccontextmanager, contextmanager
from datetime import UTC, datetime

import anyio
from prometheus_client.parser import text_string_to_metric_families

from shunter.controller.crds import all_crds
from shunter.informers.client import ApiClient
from shunter.informers.connection import connect
from shunter.sandbox.admin import NAMESPACES, SERVICE_ACCOUNTS, AdminClient
from shunter.sandbox.control_plane import ControlPlane
from shunter.sandbox.credentials import write_kubeconfig
from shunter.sandbox.processes import LOOPBACK, free_port
from tests.chaos.proxy import Proxy
from tests.chaos.storm import RequestFaults
from tests.support.etcd import compact, new_revision
from tests.support.operator_process import OperatorProcess
from tests.support.waiting import eventually

LEASE_SECONDS = 5
HISTORY_SPARED_SECONDS = 5
_ELECTION = (
    "--leader-elect",
    f"--leader-election-lease-duration={LEASE_SECONDS}s",
    "--leader-election-renew-deadline=4s",
    "--leader-election-retry-period=1s",
)
# No pod runs here, so nothing pulls this image or calls this URL.
_FEATURES = (
    "--pytorch-init-container-image=busybox",
    "--status-server=true",
    f"--status-server-url=https://{LOOPBACK}",
)


class SecondApiServer(ControlPlane):
    def __init__(self, first):
        vars(self).update(vars(first), folder=first.folder / "second", port=free_port(), processes={})
        self.folder.mkdir()
        self.server = f"https://{self.address}:{self.port}"
        self.api = AdminClient(self.server, self.authority.certificate, self.token)
        self._api_server_flags = self._api_server_flags | {"secure-port": self.port}


@contextmanager
def two_api_servers(folder):
    with ControlPlane(folder) as plane, ExitStack() as stack:
        plane.install_crds(all_crds())
        plane.api.create(NAMESPACES, None, {"metadata": {"name": RealWorld.namespace}})
        plane.api.create(SERVICE_ACCOUNTS, RealWorld.namespace, {"metadata": {"name": "default"}})
        limits = {"kube-api-qps": 500, "kube-api-burst": 500}
        plane.start_controller_manager({"controllers": "garbagecollector", **limits})
        second = SecondApiServer(plane)
        stack.callback(second.close)
        second.start_api_server()
        yield plane, second
        plane.check_running()


def _gauge(operator, name):
    try:
        families = text_string_to_metric_families(operator.metrics())
    except OSError:
        return None
    return sum(sample.value for family in families if family.name == name for sample in family.samples)


class RealWorld:
    namespace = "chaos"
    pace = 0.5
    patience = 240

    def __init__(self, plane, second, client, seed):
        self.client = client
        self.request_faults = RequestFaults(seed)
        self.proxy = Proxy(second.server, plane.authority, self.request_faults.draw)
        self.operators = []
        """Every process there has been."""
        self._plane, self._second = plane, second
        self._serials = itertools.count()

    @staticmethod
    def now():
        return datetime.now(UTC)

    async def keep_an_operator_running(self):
        plane = self._plane
        while True:
            stem = plane.folder / f"operator-{next(self._serials)}"
            kubeconfig = write_kubeconfig(stem, self.proxy.server, plane.authority.certificate, plane.token)
            log, env = stem.with_suffix(".log"), {"MY_POD_NAMESPACE": self.namespace}
            flags = (*_ELECTION, *_FEATURES, f"--status-server-bind-address={LOOPBACK}:{free_port()}")
            operator = OperatorProcess(kubeconfig, log, flags=flags, env=env).start(wait=False)
            self.operators.append(operator)
            try:
                while operator.process.exit_code is None:  # noqa: ASYNC110
                    await asyncio.sleep(0.1)
            finally:
                operator.kill()

    async def leader(self):
        def find():
            running = (operator for operator in self.operators if operator.process.exit_code is None)
            return next((operator for operator in running if _gauge(operator, "shunter_leader")), None)

        return await eventually(lambda: asyncio.to_thread(find), "an operator to lead", self.patience)

    async def kill_operator(self, chance):
        leader = await self.leader()
        await asyncio.sleep(chance.uniform(0, 2))
        leader.kill()

    async def pause_leader(self, chance):
        """For long enough that the standby takes over, so that the old leader wakes up beside the new."""
        leader = await self.leader()
        await asyncio.sleep(chance.uniform(0, 2))
        leader.process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(LEASE_SECONDS + chance.uniform(1, 3))
        leader.process.send_signal(signal.SIGCONT)

    async def restart_api_server(self, chance):
        await self.leader()
        self._second.stop_api_server()
        await asyncio.to_thread(self._second.start_api_server)

    async def compact_etcd(self, chance):
        """Like Kubernetes, spare the newest history. Without it, a busy API server breaks the independent watch too."""
        revision = await asyncio.to_thread(new_revision, self._plane.etcd)
        await asyncio.sleep(HISTORY_SPARED_SECONDS)
        await asyncio.to_thread(compact, self._plane.etcd, revision)

    async def _some_watches(self, chance):
        await self.leader()
        return chance.sample(self.proxy.watches, len(self.proxy.watches) // chance.choice([1, 2]))

    async def cut_watches(self, chance):
        for watch in await self._some_watches(chance):
            watch.cut()

    async def stall_watches(self, chance):
        for watch in await self._some_watches(chance):
            watch.stall(chance.uniform(2, 10))

    async def remembered(self, job_uids):
        """From outside a process, only its gauges can tell."""
        leader = await self.leader()
        readings = {name: await asyncio.to_thread(_gauge, leader, name) for name in ("shunter_jobs", "workqueue_depth")}
        return [f"{name} is {value}" for name, value in readings.items() if value != 0]


@asynccontextmanager
async def real_world(plane, second, seed):
    async with connect(kubeconfig=str(plane.kubeconfig)) as connection:
        world = RealWorld(plane, second, ApiClient(connection, max_in_flight=16), seed)
        async with world.proxy.serving(), anyio.create_task_group() as operators:
            for _ in range(2):
                operators.start_soon(world.keep_an_operator_running)
            await world.leader()
            yield world
            operators.cancel_scope.cancel()
