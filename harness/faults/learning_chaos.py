"""Lets pods teach while the hub, the agents, the operator and the API server fail at random.

Every kernel that a pod gets must be intact, and in the end the cache must hold all that was taught. Some teachers of
another compiler leave a damaged entry, and every workload that gets one must end up running.
"""

import asyncio
import base64
import random
import shutil
from collections import Counter

from harness.servers.learning import Fleet, run_many_kernels
from tkm.testing import eventually


class LearningChaos:
    def __init__(self, fleet, seed):
        self.fleet, self.dice, self.tally = fleet, random.Random(seed), Counter()
        self.pods, self.taught, self.failing = [], set(), []
        run_many_kernels(fleet.home / "kernel", 1)
        (self.kernel,) = (fleet.home / "kernel").iterdir()

    async def act(self):
        if len(self.pods) < 2 or (len(self.pods) < 6 and self.dice.random() < 0.5):
            self.tally["pods"] += 1
            pod = await self.fleet.pod(f"pod-{self.tally['pods']}", self.dice.choice(list(self.fleet.agents)))
            # A pod that ends before its agent could read it from the API server does not teach.
            await self.fleet.report(pod, lambda report: report.volumes[0].teaches)
            self.pods.append(pod)
        pod = self.dice.choice(self.pods)
        self.taught.add(pod.write(self.kernel, base64.b32encode(self.dice.randbytes(32)).decode().rstrip("=")))
        if self.dice.random() < 0.3:
            self.check(pod)
            self.pods.remove(pod)
            await self.fleet.end(pod)
        await self.restart_a_failing_container()

    async def restart_a_failing_container(self):
        if self.failing:
            if await self.fleet.attempt(pod := self.failing.pop(0)):
                self.tally["recovered"] += 1
            else:
                self.tally["failed starts"] += 1
                self.failing.append(pod)

    async def poison_an_entry(self):
        name = f"poisoned-{self.tally['poison_an_entry']}"
        teacher, victim = (self.dice.choice(list(self.fleet.agents)) for _ in range(2))
        pod = await self.fleet.pod(f"{name}-teacher", teacher, tree="acme", args=[name])
        await pod.run_made_up(env={"POISON": self.dice.choice(["graph", "snapshot"])})
        await self.fleet.end(pod)
        await self.fleet.spools_are_empty(timeout=240)
        self.failing.append(await self.fleet.pending_pod(name, victim, tree="acme", args=[name]))

    def check(self, pod):
        (cubin,) = self.kernel.glob("*.cubin")
        for key in pod.entries():
            assert key in self.taught
            assert (pod.path / key / cubin.name).read_bytes() == cubin.read_bytes()

    async def restart(self, program):
        program.kill()
        await asyncio.to_thread(program.start)

    async def kill_an_agent(self):
        await self.restart(self.dice.choice(list(self.fleet.agents.values())))

    async def kill_the_operator(self):
        await self.restart(self.fleet.operator)

    async def kill_the_hub(self):
        await self.restart(self.fleet.hub)

    async def empty_the_hub(self):
        self.fleet.hub.kill()
        shutil.rmtree(self.fleet.hub.data)
        await self.act()
        await asyncio.to_thread(self.fleet.hub.start)

    async def restart_the_api_server(self):
        self.fleet.plane.stop_api_server()
        await asyncio.to_thread(self.fleet.plane.start_api_server)

    async def break_things(self, count):
        weights = {self.kill_an_agent: 4, self.kill_the_operator: 2, self.kill_the_hub: 3, self.empty_the_hub: 2}
        weights |= {self.restart_the_api_server: 0.2, self.poison_an_entry: 2}
        for fault in self.dice.choices(list(weights), list(weights.values()), k=count):
            for _ in range(3):
                await self.act()
            await asyncio.sleep(self.dice.random() * 1.5)  # The fault then meets a random stage of an upload.
            await fault()
            self.tally[fault.__name__] += 1

    async def settle(self):
        fleet = self.fleet
        self.pods.append(await fleet.pod("last", "node-1"))
        await eventually(lambda: all(pod.entries() == self.taught for pod in self.pods), timeout=240)
        for _ in range(3 * len(self.failing)):
            await self.restart_a_failing_container()
        assert not self.failing

        async def has_every_kernel():
            segments = [each for each in (await fleet.learning()).status.segments if not each.lost_at]
            partitions = {(each.variant.tree.name, each.environment) for each in segments}
            assert len(segments) <= max(8, 2 * len(partitions))
            return sum(each.entries for each in segments if each.variant.tree.name == "triton") == len(self.taught)

        await eventually(has_every_kernel, timeout=240)
        await fleet.spools_are_empty(timeout=120)
        for pod in self.pods:
            self.check(pod)
        assert not [each.home for each in fleet.programs() if "Traceback" in each.log()]


async def run(faults, seed):
    async with Fleet.on_new_cluster() as fleet:
        chaos = LearningChaos(fleet, seed)
        try:
            await chaos.break_things(faults)
            await chaos.settle()
        except BaseException:
            for program in fleet.programs():
                _, crash, rest = (log := program.log()).partition("Traceback")
                print(f"--- {program.home.name}\n{crash + rest[:3000] if crash else log[-3000:]}")
            raise
    return {"faults": faults, **chaos.tally, "entries": len(chaos.taught)}
