"""Follows one container through its runs, and directs what it gets from its cache and what it teaches."""

import asyncio
import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tkm._common.errors import TkmError
from tkm._common.text import printable
from tkm._common.threads import in_thread
from tkm._common.waiting import woken_by
from tkm.agent.containers.baked import link_baked
from tkm.agent.containers.code import CodeUnreadable, HashedFiles
from tkm.agent.containers.description import Actual
from tkm.agent.containers.gpu_count import gpus_of
from tkm.agent.containers.healing import Healing
from tkm.agent.containers.membership import Membership
from tkm.agent.containers.runs import Run, Runtime, latest_of, run_in
from tkm.agent.containers.teacher import TeachingRun
from tkm.agent.containers.trial import Proof
from tkm.agent.learning.delivering import Delivering, Moment
from tkm.agent.learning.identity import Identity
from tkm.agent.metrics import AgentMetrics
from tkm.agent.volumes.files import NoRoom
from tkm.agent.volumes.monitor import VolumeMonitor
from tkm.api.report import ContainerReport, NotLearned
from tkm.caches.learnable import SCOPES
from tkm.kube import Client, Logger

_RETRY_SECONDS, _EXIT_SECONDS, _PROOF_CHECK_SECONDS, _LONGEST_PAUSE = 3.0, 2.0, 5.0, 3600.0
_CODE_CHECK_SECONDS = 2.0
_LISTED = 12

_log = Logger("tkm.agent")


@dataclass
class _Life:
    """The state of one run."""

    run: Run
    proof: Proof
    actual: Actual | None = None
    problem: str | None = None
    """Why there is no `actual`. Such a container neither gets nor teaches anything."""
    teaching: TeachingRun | None = None
    has_ended: bool = False
    has_links: bool = False
    note_use_at: float = 0

    @property
    def identity(self) -> Identity | None:
        return self.actual and self.actual.identity


class CacheContainer:
    def __init__(
        self,
        member: Membership,
        delivering: Delivering,
        runtime: Runtime,
        monitor: VolumeMonitor,
        client: Client,
        metrics: AgentMetrics,
    ) -> None:
        self.member, self._delivering, self._runtime = member, delivering, runtime
        self._monitor, self._client, self._metrics = monitor, client, metrics
        self.changed, self.is_prepared = asyncio.Event(), asyncio.Event()
        self._healing = Healing(member, delivering, monitor)
        self._life: _Life | None = None
        self._from_runtime: Run | None = None
        self._not_learned: Sequence[NotLearned] = ()
        self._is_final: bool | None = None
        """None until the container is asked to stop."""

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            asking = tasks.create_task(self._ask_runtime())
            await self._follow()
            with self._never_failing():
                if self._is_final:
                    await self._finish()
            with self._never_failing():
                if self._life and self._life.teaching:
                    await self._life.teaching.drop_unproved("the pod ended before it had run well")
            with self._never_failing():
                self._report()
            asking.cancel()

    def stop(self, is_final: bool) -> None:
        """Makes `run` return after its current step, which must not be cut short while it changes the volumes.

        With `is_final`, the pod has ended. Its last look never waits for the hub, since the kubelet is waiting.
        """
        self._is_final = is_final if self._is_final is None else self._is_final
        self.changed.set()

    async def _finish(self) -> None:
        await self._note_run()
        if (life := self._life) and not life.has_ended and (teaching := self._teaching_of(life)):
            await teaching.look_a_last_time()
            with contextlib.suppress(TimeoutError):  # The exit code can arrive after the volumes are given up.
                async with asyncio.timeout(_EXIT_SECONDS if teaching.entries.waiting else 0):
                    while (run := self._latest_run()) and run.exit_code is None:
                        await woken_by(self.changed, within=_EXIT_SECONDS)
            await self._note_run()
            await self._spool_proved(life)

    async def _ask_runtime(self) -> None:
        with self._never_failing():
            await self._runtime.follow(self.member.pod.metadata.uid, self.member.name, self._on_run)

    def _on_run(self, run: Run) -> None:
        self._from_runtime = run
        self.changed.set()

    async def _follow(self) -> None:
        with self._never_failing():
            await self._delivering.receiving.adopt()
        while self._is_final is None:
            pause = _RETRY_SECONDS
            with self._never_failing():
                pause = await self._step()
                await self._healing.save()
            with self._never_failing():
                self._report()
            if self._delivering.is_prepared or self.member.hub_sync is None or self.member.enrolment.is_cold:
                self.is_prepared.set()
            await woken_by(self.changed, within=min(max(pause, 0.01), _LONGEST_PAUSE))

    async def _step(self) -> float:
        """Returns the seconds until the next step, if nothing changes."""
        member, pause = self.member, _LONGEST_PAUSE
        if member.gpus is None:
            member.gpus = await gpus_of(self._client, member.description)
        await member.save()
        await self._note_run()
        if member.pod.has_ended:
            return pause
        life = self._life if self._life and not self._life.has_ended else None
        if life is None:
            pause = await self._between_runs()
        elif (status := member.pod.status.containers.get(member.name)) and status.restart_count == life.run.attempt:
            life.proof.note_running(status.ready, status.started, time.time())
        if member.hub_sync and not member.enrolment.is_cold and not (life and life.problem):
            moment = Moment(member.expected, life.identity if life else None, bool(life and life.proof.has_run_well))
            pause = min(pause, await self._delivering.step(member.hub_sync, moment))
        return min(pause, await self._while_running(life)) if life else pause

    async def _between_runs(self) -> float:
        """People often repair the code on a volume while its container waits to be restarted."""
        contents = self._life.actual.contents if self._life and self._life.actual else HashedFiles()
        has_other_code = bool(contents.files and await in_thread(contents.changed_since, float("inf")))
        await self._healing.before_run(has_other_code)
        if has_other_code:
            contents.files.clear()
        return _CODE_CHECK_SECONDS if contents.files else _LONGEST_PAUSE

    def _latest_run(self) -> Run | None:
        return latest_of(self._from_runtime, run_in(self.member.pod.status.containers.get(self.member.name)))

    async def _note_run(self) -> None:
        if (run := self._latest_run()) is None:
            return
        if (life := self._life) is None or run.attempt > life.run.attempt:
            if life and not life.has_ended:
                last = (status := self.member.pod.status.containers.get(self.member.name)) and status.last_state
                is_known = last and status and status.restart_count == run.attempt and last.terminated
                await self._end(life, is_known.exit_code if is_known else 1, run.created_at)
            life = await self._begin(run)
        if run.attempt == life.run.attempt:
            life.run = latest_of(run if run.host_paths else life.run, run) or run
        if life.run.exit_code is not None and not life.has_ended:
            await self._end(life, life.run.exit_code, time.time())

    async def _begin(self, run: Run) -> _Life:
        member, earlier = self.member, self.member.enrolment
        if not run.host_paths:  # The pod's status was quicker than the runtime's answer.
            run = latest_of(await self._runtime.run_of(member.pod.metadata.uid, member.name), run) or run
        life = _Life(run, Proof(member.description.container, run.created_at))
        try:
            volumes = self._runtime.volumes_of(member.pod, run) if member.learned else None
            life.actual = await member.description.actual(run, member.ignored, volumes)
        except CodeUnreadable as error:
            life.problem = f"its code cannot be compared with that of other pods: {error}"
            member.warn("ColdStart", f"starting without learned entries, because {life.problem}")
        factors = life.identity and life.identity.factors
        if earlier.attempt == run.attempt:  # An earlier agent saw this run begin, and its code may have changed since.
            life.actual = (
                life.actual._replace(identity=Identity(earlier.factors)) if life.actual and earlier.factors else None
            )
            self._healing.resume(life.identity)
            await member.save(may_teach=earlier.may_teach and factors == earlier.factors)
        else:
            await self._healing.begin_run(life.identity, run.created_at)
            await self._healing.save()  # A later agent takes a recorded attempt to mean that its trial is recorded too.
            await member.save(attempt=run.attempt, factors=factors)
        self._life = life
        return life

    async def _end(self, life: _Life, exit_code: int, at: float) -> None:
        container, life.has_ended = self.member.description.container, True
        # A server that is told to stop, as by its probe or a rollout, may well exit with 0.
        is_probed = self.member.pod.may_restart(container, 0) and container.keys() & {"startupProbe", "livenessProbe"}
        if exit_code == 0 and (life.proof.has_run_well or not (is_probed or self.member.pod.is_being_removed)):
            life.proof.note_success()
        if teaching := self._teaching_of(life):
            with self._never_failing():
                if life.proof.has_succeeded or not self.member.pod.may_restart(container, exit_code):
                    await teaching.look_a_last_time()
            await self._spool_proved(life)
            await teaching.drop_unproved(f"the container exited with {exit_code} before it had proved it")
        await self._healing.end_run(life.proof, at)
        self._delivering.end_run()

    async def _while_running(self, life: _Life) -> float:
        member, pause = self.member, _LONGEST_PAUSE if life.proof.is_counted else _PROOF_CHECK_SECONDS
        if life.run.pid and not life.has_links:
            life.has_links, process = True, self._runtime.process_of(life.run)
            for place in member.places:
                await in_thread(link_baked, process, place.tree, place.view, place.under, place.since_ns)
        if member.hub_sync and life.identity:
            pause = min(pause, self._keep_from_expiring(life, life.identity))
        if teaching := self._teaching_of(life):
            # The report that a container has run well must also tell of all that it has yet to publish.
            pause = min(pause, await teaching.look_if_due(at_once=self._healing.is_newly_proved(life.proof)))
            await self._spool_proved(life)
        self._healing.note_running(life.proof)
        return pause

    def _keep_from_expiring(self, life: _Life, identity: Identity) -> float:
        if (hub_sync := self.member.hub_sync) and (now := time.monotonic()) >= life.note_use_at:
            images = {self._delivering.receiving.cache_image_of(place) for place in self.member.places}
            hub_sync.note_environments({identity.environment(scope, image) for scope in SCOPES for image in images})
            life.note_use_at = now + min((hub_sync.learned.expire_seconds or float("inf")) / 4, _LONGEST_PAUSE)
        return life.note_use_at - time.monotonic()

    def _teaching_of(self, life: _Life) -> TeachingRun | None:
        member = self.member
        if not (member.teaches and member.hub_sync and life.actual):
            self._not_learned = life.teaching.entries.not_learned if life.teaching else self._not_learned
            life.teaching = None
        elif life.teaching is None or life.teaching.hub_sync is not member.hub_sync:
            life.teaching = TeachingRun(
                member, member.hub_sync, self._delivering.receiving, life.run, life.actual, self._metrics
            )
        return life.teaching

    async def _spool_proved(self, life: _Life) -> None:
        if life.teaching:
            set_aside = self._healing.given if self.member.enrolment.is_cold else None
            # What a cold trial compiles may replace other entries only once the whole trial has run well.
            has_passed = life.proof.is_counted or self._healing.is_newly_proved(life.proof)
            until = life.proof.until if has_passed or not set_aside else 0
            await life.teaching.spool_proved(until, set_aside.learned_until if set_aside else 0)

    def _report(self) -> None:
        member, life, trials = self.member, self._life, self._healing.trials
        teaching = life.teaching.entries if life and life.teaching else None
        why_cold = "it is on a cold trial" if member.enrolment.is_cold else self._delivering.why_cold
        why_cold = (life and life.problem) or why_cold
        batches = list(member.hub_sync.spool.batches.values()) if member.hub_sync else ()
        problems = self._delivering.receiving.problems.values()
        report = ContainerReport(
            name=member.name,
            delivery=member.delivery.metadata.name,
            owner=member.pod.owner,
            subject=member.subject,
            workload=life.identity.workload if life and life.identity else "",
            why_cold=why_cold and printable(why_cold, 500),
            pull_failure=next((each.reason for each in problems if not isinstance(each, NoRoom)), None),
            nearest=self._delivering.nearest,
            waiting=teaching.waiting if teaching else 0,
            unproved=teaching.unproved if teaching else 0,
            sending=sum(len(each.files) for each in batches if each.teacher and each.teacher.id == member.id),
            not_learned=tuple((teaching.not_learned if teaching else self._not_learned)[:_LISTED]),
            given=self._healing.given,
            has_run_well=bool(life and life.proof.has_run_well),
            failures=tuple(trials.failures),
            must_last=trials.must_last,
            ran_well_at=trials.ran_well_at,
            trial=trials.state,
            trial_at=trials.state_at,
            is_bypassing=trials.is_bypassing,
        )
        for volume_id in member.volume_ids:
            self._monitor.set_container(volume_id, report, bool(report.waiting or report.sending))
        for problem in problems:
            member.warn("LearnedEntriesMissing", f"the pod lacks some of what its cache has learned: {problem}")

    @contextlib.contextmanager
    def _never_failing(self) -> Iterator[None]:
        """Nothing that a pod writes may stop the agent, or keep the pod from ending."""
        try:
            yield
        except (TkmError, OSError) as error:
            self.member.warn("NotLearning", str(getattr(error, "strerror", None) or error))
        except Exception as error:
            _log.exception("could not follow a container", pod=self.member.pod.key, container=self.member.name)
            self.member.warn("NotLearning", f"the agent failed with {type(error).__name__}: see its log")
