"""Changes caches and volumes at random while it injects faults, and checks invariants during and after the run.

The seed determines the actions, but not their timing. For a long run, use `make chaos ARGS="--faults 1000 --seed 1"`.
"""

import argparse
import asyncio
import base64
import contextlib
import glob
import os
import random
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from grpclib.exceptions import StreamTerminatedError

from harness.fakes.kubelet import fill_pod
from harness.faults import learning_chaos
from harness.faults.proxy import FaultProxy, corrupt, cut_after, is_blob
from harness.servers.daemons import CRDS, Agent, Operator
from harness.servers.opaque import push_files
from harness.servers.registry import crane_registry
from tkm._common.certificates import issue
from tkm._common.files import remove_tree, walk_files
from tkm.api import TritonKernelCache, TritonKernelCacheReport
from tkm.api.core import Heartbeat, Namespace, Node
from tkm.kube import Key, KubeError, NotFound, ObjectMeta
from tkm.oci.signing.keys import parse_private_key
from tkm.testing import ControlPlane, eventually

TENANTS, SIGNED, UNSIGNED = ("one", "two"), ("v1", "v2", "v3"), "unsigned"
IS_ROOT = os.geteuid() == 0


def content_of(tenant, version):
    """The versions of a tenant's cache differ in a quarter of their files, so that one can be the base of another."""
    return {
        f"{number % 4}/{number}": random.Random(f"{tenant} {number} {version * (number < 30)}").randbytes(1500)
        for number in range(120)
    }


def files_in(directory):
    files = {}
    for name, entry in walk_files(directory):
        if not name.startswith("."):
            with open(entry.path, "rb", buffering=0) as file:
                files[name] = file.readall()
    return files


def remove_pod_directory(directory):
    """The agent may still be copying into it. Like the kubelet, this first removes the marks that it is ready."""
    for each in (directory / "plugins", directory):
        shutil.rmtree(each, ignore_errors=True)
    return not directory.exists()


def _leads(operator):
    with contextlib.suppress(OSError):
        return operator.metric("leader_election_master_status")
    return 2  # The operator has exited, as it does after losing its Lease. Rank it first, so that it is restarted.


class Chaos:
    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.volumes, self.filled = {}, {}
        self.tally, self.hits = Counter(), Counter()
        self.allowed = {tenant: [{}, *(content_of(tenant, version) for version in SIGNED)] for tenant in TENANTS}
        self.between_calls = asyncio.Lock()

    async def set_up(self, stack):
        self.home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tkm-")))
        self.plane = stack.enter_context(ControlPlane())
        self.plane.install_crds(CRDS)
        self.client = await stack.enter_async_context(self.plane.client())
        registry = stack.enter_context(crane_registry(self.home / "registry"))
        self.proxy = stack.enter_context(FaultProxy(f"http://{registry}"))
        key = parse_private_key(issue("signer").key.decode(), "")
        self.digests = {}
        encoded = base64.b64encode(key.public.der).decode()
        self.signer = {"publicKey": f"-----BEGIN PUBLIC KEY-----\n{encoded}\n-----END PUBLIC KEY-----"}
        for tenant in TENANTS:
            await self.client.create(Namespace(metadata=ObjectMeta(name=tenant)))
            for version in (*SIGNED, UNSIGNED):
                image = f"{registry}/{tenant}:{version}"
                base = self.digests[tenant, "v1"] if version == "v2" else None
                self.digests[tenant, version] = await push_files(
                    image, content_of(tenant, version), version in SIGNED and key, base=base
                )
        await self.client.create(Node(metadata=ObjectMeta(name="node")))
        self.agent = Agent(self.home / "agent", self.plane.kubeconfig, "node", "cuda:90", ["--heartbeat-period=2s"])
        if IS_ROOT:
            self.agent.store.mkdir()
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", self.agent.store], check=True)
            stack.callback(subprocess.run, ["umount", "--lazy", self.agent.store], check=True)
        stack.callback(self.agent.drop_mounts)
        stack.callback(self.agent.start().kill)
        self.operators = [
            stack.enter_context(Operator(self.home / name, self.plane.kubeconfig, ["--leader-elect"])) for name in "ab"
        ]

    # Actions of users and the kubelet.

    async def change_a_cache(self, tenant=None, version=None):
        tenant = tenant or self.dice.choice(TENANTS)
        version = version or self.dice.choice((*SIGNED, UNSIGNED, None))
        spec = {
            "cacheImage": f"{self.proxy.address}/{tenant}:{version}",
            "signers": [self.signer],
            "revisionHistoryLimit": 2,
        }
        cache = TritonKernelCache(metadata=ObjectMeta(name="kernels", namespace=tenant), spec=spec)
        await (self.client.apply(cache) if version else self.client.delete(cache))

    async def start_a_pod(self):
        path = self.dice.choice(("/cache", "/other"))
        await self.publish(
            self.agent.volume("kernels", namespace=self.dice.choice(TENANTS), mountPath=path, waitTimeout="200ms")
        )

    async def end_a_pod(self):
        if len(self.volumes) > self.dice.randrange(6):
            await self.unpublish(self.volumes[self.dice.choice(list(self.volumes))][0])

    async def start_a_fill_pod(self):
        """Waits for the agent's report, which says whether the directory must be whole."""
        while len(self.filled) > 2:
            await self.end_a_fill_pod(next(iter(self.filled)))
        self.tally["fill pods"] += 1
        key = Key(f"pod-{self.tally['fill pods']}", self.dice.choice(TENANTS))
        self.filled[key] = None
        self.filled[key] = path = await fill_pod(self.client, self.agent, key.namespace, key.name)

        async def reported():
            return await self.client.get(TritonKernelCacheReport, path.parents[2].name, namespace=key.namespace)

        # While the registry fails or a cache is missing, the agent may wait for much longer than this.
        with contextlib.suppress(AssertionError):
            report = None
            report = await eventually(reported, timeout=0.6)
        if report and report.status.volumes[0].state == "Warm":
            self.tally["warm fill pods"] += 1
            assert files_in(path).keys() == self.allowed[key.namespace][-1].keys(), "a warm volume lacks files"

    async def end_a_fill_pod(self, key):
        """An agent that is killed during a copy may finish it from a newer version, so only each entry is exact."""
        if path := self.filled[key]:
            for entry in path.glob("[0-9]"):
                shown = {f"{entry.name}/{each.name}": each.read_bytes() for each in entry.iterdir()}
                assert any(
                    shown == {name: data for name, data in each.items() if name.startswith(entry.name)}
                    for each in self.allowed[key.namespace][1:]
                ), f"the entry {entry} is no copy of a signed one"
        with contextlib.suppress(NotFound):
            address = f"/api/v1/namespaces/{key.namespace}/pods/{key.name}"
            await self.client.request("DELETE", address, {"gracePeriodSeconds": 0})
        if path := self.filled.pop(key):
            await eventually(lambda: remove_pod_directory(path.parents[2]))

    async def publish(self, volume):
        """Publishes a volume and checks its files. It retries only if the agent died, and any refusal fails the run."""
        await self.until_answered(volume.publish)
        shown = files_in(volume.path)
        wrong = min((set(shown.items()) ^ set(each.items()) for each in self.allowed[volume.namespace]), key=len)
        assert not wrong, (
            f"a volume of {volume.namespace} differs in {sorted((path, len(data)) for path, data in wrong)[:6]}"
        )
        self.volumes[volume.id] = volume, shown
        self.tally["warm volumes" if shown else "cold volumes"] += 1

    async def unpublish(self, volume):
        self.volumes.pop(volume.id, None)
        await self.until_answered(volume.unpublish)
        assert not volume.path.exists()
        remove_tree(volume.path.parents[3])

    async def until_answered(self, call):
        async with asyncio.timeout(60):
            while True:
                with contextlib.suppress(
                    OSError, StreamTerminatedError, AttributeError
                ):  # grpclib raises AttributeError when the connection is reset.
                    return await call()
                await asyncio.sleep(0.05)

    # Faults. Each counts itself in `hits`, but only if it met something to break.

    async def kill_the_agent(self):
        self.agent.kill()
        self.hits["killed agents"] += 1
        await asyncio.to_thread(self.agent.start)

    async def kill_the_leader(self):
        leader = max(self.operators, key=_leads)
        self.hits["killed leaders"] += _leads(leader) == 1
        leader.kill()
        if self.dice.random() < 0.97:  # Usually delete the Lease, or much of the run is spent waiting for it to expire.
            await self.client.delete(Heartbeat(metadata=ObjectMeta(name="tkm-operator", namespace="default")))
        await asyncio.to_thread(leader.start)

    async def restart_the_api_server(self):
        self.plane.stop_api_server()
        self.hits["restarts of the API server"] += 1
        await self.start_a_pod()
        await asyncio.to_thread(self.plane.start_api_server)

    async def cut_replies(self):
        await self.spoil_a_reply("cut", cut_after(self.dice.randrange(1, 200)))  # Every reply is longer.

    async def corrupt_replies(self):
        await self.spoil_a_reply("corrupt", corrupt)

    async def spoil_a_reply(self, how, fault):
        async def counted(exchange):
            try:
                return await fault(exchange)
            finally:
                self.hits[f"{how} {'blobs' if is_blob(exchange) else 'manifests'}"] += exchange.status == 200

        part = self.dice.choice(("/blobs/", "/manifests/"))
        self.proxy.inject(counted, lambda each: each.method == "GET" and part in each.path, times=2)
        await self.change_a_cache()

    async def fill_the_disk(self):
        def refusals():
            failures = re.findall(
                r'^tkm_\w+_total.*reason="(?:Disk|Store)Full".* (\S+)$', self.agent.metrics(), re.MULTILINE
            )
            return sum(map(float, failures))

        before = refusals()
        with contextlib.suppress(OSError), (self.agent.store / "ballast").open("wb") as ballast:
            while True:
                ballast.write(bytes(1 << 20))
        await self.change_a_cache()
        await self.start_a_pod()
        (self.agent.store / "ballast").unlink(missing_ok=True)
        self.hits["full disks"] += refusals() > before

    async def damage_a_tree(self):
        """Damages a stored file. A pod that has the tree mounted, or is getting a copy, would see that, so it ends."""
        async with self.between_calls:
            # Path.glob would raise if the agent removed a tree during the search.
            if files := sorted(glob.glob(f"{self.agent.store}/trees/*/files/*/*")):
                for volume, shown in list(self.volumes.values()):
                    if shown and volume.filesystem():
                        await self.unpublish(volume)
                for key in list(self.filled):
                    await self.end_a_fill_pod(key)
                with contextlib.suppress(OSError):
                    self.dice.choice((os.unlink, lambda path: os.truncate(path, 7)))(self.dice.choice(files))
                    self.hits["damaged trees"] += 1

    async def reboot(self):
        async with self.between_calls:
            self.agent.kill()
            self.agent.drop_mounts()
            self.hits["reboots"] += 1
            await asyncio.to_thread(self.agent.start)
            for volume, _ in list(self.volumes.values()):
                await self.publish(volume)

    # The main loop and its final checks.

    async def act(self):
        actions = {self.change_a_cache: 2, self.start_a_pod: 3, self.end_a_pod: 4, self.start_a_fill_pod: 1}
        async with self.between_calls:
            for action in self.dice.choices(list(actions), list(actions.values()), k=2):
                with contextlib.suppress(KubeError):
                    await action()

    async def break_things(self, count):
        """A restart takes as long as ten other faults, so the faults that need one are rarer."""
        weights = {self.cut_replies: 30, self.corrupt_replies: 30, self.damage_a_tree: 20, self.kill_the_leader: 1}
        weights |= {self.restart_the_api_server: 0.15, self.fill_the_disk: 15 * IS_ROOT}
        fatal = {self.kill_the_agent: 3, self.reboot: 1}
        each_once = [fault for fault, weight in (fatal | weights).items() if weight]
        while each_once or self.hits.total() < count:
            # The agent is not killed in the last quarter of the run, so that its leaks accumulate.
            choices = weights | (fatal if self.hits.total() < count * 0.75 else {})
            fault = each_once.pop(0) if each_once else self.dice.choices(list(choices), list(choices.values()))[0]
            delay = self.dice.random() * 0.06
            acting = asyncio.create_task(self.act())
            await asyncio.sleep(delay)
            await fault()
            await acting
            self.tally["attempts"] += 1
            for volume, shown in self.volumes.values():
                assert files_in(volume.path) == shown, f"a volume changed under its pod after {fault.__name__}"
            if self.tally["attempts"] % 5 == 0:
                self.proxy.heal()
                self.proxy.seen.clear()

    async def settle(self):
        """Waits until the statuses are accurate. Then deletes every pod and cache, and waits for the cleanup."""

        async def is_true(tenant):
            status = (await self.client.get(TritonKernelCache, "kernels", namespace=tenant)).status
            warm = sum(bool(shown) for volume, shown in self.volumes.values() if volume.namespace == tenant)
            assert status
            assert (status.digest, status.nodes.ready, status.pods.using) == (self.digests[tenant, "v1"], 1, warm), (
                status
            )
            return True

        async def is_clean():
            assert not [each for each in await self.client.list(TritonKernelCacheReport) if each.status.active]
            assert not [*self.agent.store.glob("trees/*"), *self.agent.store.glob("volumes/*")]
            return str(self.agent.kubelet_dir) not in Path("/proc/self/mountinfo").read_text()

        self.proxy.heal()
        for key in list(self.filled):
            await self.end_a_fill_pod(key)
        for tenant in TENANTS:
            await self.change_a_cache(tenant, "v1")
        for tenant in TENANTS:
            await eventually(lambda tenant=tenant: is_true(tenant), timeout=150)
        await self.start_a_pod()
        for volume, _ in list(self.volumes.values()):
            await self.unpublish(volume)
        for cache in await self.client.list(TritonKernelCache):
            await self.client.delete(cache)
        await eventually(is_clean, timeout=150)

    def agent_holds_no_more_than(self, tasks, descriptors):
        """Checks the agent for leaks.

        It allows a few extra descriptors, because idle connections are kept for reuse.
        """
        assert self.agent.metric("asyncio_tasks") <= tasks, (self.agent.metric("asyncio_tasks"), tasks)
        assert self.agent.metric("process_open_fds") <= descriptors + 4, self.agent.open_files()
        return not self.agent.watched_directories()


async def run(faults, seed):
    chaos = Chaos(seed)
    async with contextlib.AsyncExitStack() as stack:
        await chaos.set_up(stack)
        try:
            await chaos.settle()
            at_first = [chaos.agent.metric(name) for name in ("asyncio_tasks", "process_open_fds")]
            await chaos.break_things(faults)
            await chaos.settle()
            await eventually(lambda: chaos.agent_holds_no_more_than(*at_first), timeout=120)
            assert not [each.home for each in (chaos.agent, *chaos.operators) if "Traceback" in each.log()]
        except BaseException:
            for daemon in (chaos.agent, *chaos.operators):
                _, crash, rest = (log := daemon.log()).partition("Traceback")
                print(f"--- {daemon.home.name}\n{crash + rest[:3000] if crash else log[-3000:]}")
            print(dict(chaos.tally | chaos.hits))
            raise
    return {"faults": chaos.hits.total(), **chaos.hits, **chaos.tally}


if __name__ == "__main__":
    parser = argparse.ArgumentParser("make chaos ARGS=")
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--learning-faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    flags = parser.parse_args()
    for count, scenario in ((flags.faults, run), (flags.learning_faults, learning_chaos.run)):
        if count:
            print(f"Every check passed: {asyncio.run(scenario(count, flags.seed))}", flush=True)
