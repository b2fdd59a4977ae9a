"""Starts and stops the parts of an operator in the right order."""

import asyncio
import contextvars
import socket
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from prometheus_client import CollectorRegistry

from tkm.informers import Informer, Scope, Timing
from tkm.informers.internal import SharedInformers
from tkm.kube import Client, Forbidden, KubeError, Logger
from tkm.kube.internal import R, write_observer
from tkm.runtime._admission import Webhook, WebhookServer, webhooks_app
from tkm.runtime._controller import Controller
from tkm.runtime._conversion import ConversionWebhook
from tkm.runtime._election import Election, LeadershipLost, Lease
from tkm.runtime._events import EventWriter, Recorder
from tkm.runtime._http import Certificate, serving
from tkm.runtime._metrics import metrics_in
from tkm.runtime._metrics_server import Authorizer, MetricsServer, metrics_app
from tkm.runtime._own_certificate import CertificateKeeper
from tkm.runtime._own_writes import OwnWrites
from tkm.runtime._probes import Check, probes_app
from tkm.runtime._runner import Runner, Shared
from tkm.runtime._tasks import Stage
from tkm.runtime._tracing import Tracing

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

DEAD_WATCH_SECONDS = 120.0

Task = Callable[[], Coroutine[Any, Any, None]]

_log = Logger("tkm.runtime")


class SyncTimeout(KubeError):
    """An informer did not finish its first list within the manager's `sync_timeout`."""


class Manager:
    """Runs controllers on shared informers. With a `lease`, only the elected replica runs its controllers.

    `probes` is the address for /healthz and /readyz, such as ":8081". Metrics are registered in `registry`, or in a new
    registry by default. On shutdown, running reconciles get `grace` seconds to finish. `sync_timeout` limits the wait
    for the informers' first lists, in seconds, and None means no limit. With an OpenTelemetry `tracer`, each
    reconcile is a span, with a child for each of its requests.
    """

    def __init__(
        self,
        client: Client,
        controllers: Iterable[Controller[Any]] = (),
        *,
        lease: Lease | None = None,
        probes: str | None = None,
        metrics: MetricsServer | None = None,
        webhooks: WebhookServer | None = None,
        registry: CollectorRegistry | None = None,
        grace: float = 30,
        sync_timeout: float | None = 120,
        timing: Timing | None = None,
        tracer: "Tracer | None" = None,
    ) -> None:
        self.client = client
        self._timing, self._tracing = timing, Tracing(tracer) if tracer else None
        self._temporary_informers: dict[Informer[Any], asyncio.Task[None]] = {}
        self._caches: Stage | None = None
        self.registry = registry or CollectorRegistry()
        self._events = EventWriter(client, socket.gethostname())
        self.recorder = Recorder(self._events)
        """A recorder for Events that do not come from a reconcile."""
        self._probes, self._metrics_server, self._webhooks = probes, metrics, webhooks
        self._grace, self._sync_timeout = grace, sync_timeout
        self._metrics = metrics_in(self.registry)
        self._informers = SharedInformers(client, timing)
        self._election = Election(client, lease, self._metrics) if lease else None
        self._controllers: dict[str, Controller[Any]] = {}
        self._tasks: list[tuple[Task, bool]] = []
        self._health: dict[str, Check] = {"watches": self._dead_watches}
        self._readiness: dict[str, Check] = {"caches": self._unsynced}
        self._started = False
        self._leading = asyncio.Event()
        self._all_webhooks = list(webhooks.webhooks) if webhooks else []
        self._keeper: CertificateKeeper | None = None
        self._certificate_controllers: list[Controller[Any]] = []
        for controller in controllers:
            self.add(controller)
        if webhooks and webhooks.certificate and not webhooks.cert_dir:
            self._manage_certificate(CertificateKeeper(webhooks.certificate, client.namespace))

    def add(self, controller: Controller[Any]) -> None:
        """Adds a controller, whose name must be unique in this manager. Call it before `run`."""
        self._refuse_if_started()
        if controller.name in self._controllers:
            raise ValueError(f"there is already a controller named {controller.name}: give this one a name=")
        self._controllers[controller.name] = controller

    def add_webhook(self, webhook: Webhook[Any] | ConversionWebhook) -> None:
        """Adds a webhook before `run`. Use it when the handler needs the manager, for example for its informers."""
        self._refuse_if_started()
        if self._webhooks is None:
            raise ValueError("this Manager serves no webhooks: give it webhooks=WebhookServer(...)")
        self._all_webhooks.append(webhook)

    def add_task(self, task: Task, *, leader_only: bool = True) -> None:
        """Runs `task()` in the background once the caches have synced, and cancels it on shutdown.

        Only the leader runs it, unless `leader_only` is False. If the task raises, the manager stops.
        """
        self._refuse_if_started()
        self._tasks.append((task, leader_only))

    def informer(self, kind: type[R], scope: Scope | None = None) -> Informer[R]:
        """Returns a shared informer for webhooks and tasks. Call it before `run`. Standby replicas run it too."""
        self._refuse_if_started()
        return self._informers.get(kind, scope or Scope())

    async def add_informer(self, kind: type[R], scope: Scope | None = None) -> Informer[R]:
        """Starts a new informer while the manager runs, and returns it once it has synced.

        It runs until `remove_informer` or the manager's end. Raises `SyncTimeout` after the manager's `sync_timeout`.
        """
        if self._caches is None:
            raise RuntimeError("this Manager is not running: before it starts, use informer()")
        informer = Informer(self.client, kind, scope, timing=self._timing)
        # An empty context keeps the informer apart from the reconcile that may have asked for it.
        start = partial(self._caches.start, informer.run(), f"informer of {kind.resource_type}")
        self._temporary_informers[informer] = contextvars.Context().run(start)
        self._metrics.informers.add(informer)
        try:
            async with asyncio.timeout(self._sync_timeout):
                await informer.synced()
        except BaseException as error:
            self.remove_informer(informer)
            if isinstance(error, TimeoutError):
                raise SyncTimeout(f"after {self._sync_timeout} s, {_why_unsynced(informer)}") from None
            raise
        return informer

    def remove_informer(self, informer: Informer[Any]) -> None:
        """Stops an informer that `add_informer` returned. Its store no longer changes."""
        if informer in self._informers.all():
            raise ValueError("only an informer from add_informer() can be removed, because others may be shared")
        if self._caches and (task := self._temporary_informers.pop(informer, None)):
            self._caches.cancel(task)
            self._metrics.informers.discard(informer)

    def _remove_temporary_informers(self) -> None:
        for informer in list(self._temporary_informers):
            self.remove_informer(informer)
        self._caches = None

    def add_health_check(self, name: str, check: Check) -> None:
        """Adds a check to /healthz. `check()` returns a description of the problem, or None if there is none."""
        self._health[name] = check

    def add_readiness_check(self, name: str, check: Check) -> None:
        """Adds a check to /readyz. `check()` returns a description of the problem, or None if there is none."""
        self._readiness[name] = check

    async def leading(self) -> None:
        """Waits until the caches have synced and, if there is a lease, this manager has won it."""
        await self._leading.wait()

    async def run(self) -> NoReturn:
        """Runs until it is cancelled, and then stops gracefully. A second cancellation ends the grace period early.

        Raises `LeadershipLost`, `SyncTimeout`, or the error of a task, after stopping everything.
        """
        self._refuse_if_started()
        self._started = True
        failure: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        lost = False

        def fail(error: BaseException) -> None:
            nonlocal lost
            if isinstance(error, LeadershipLost):
                lost = True
                # Another replica may be the leader, so skip the grace period.
                for stage in (leader_work, work, events):
                    stage.cancel()
            if not failure.done():
                failure.set_result(error)
            elif not isinstance(error, LeadershipLost):
                _log.error("a task failed while the manager was stopping", error=repr(error))

        events, renewal, caches, leader_work, work, start_up = (Stage(fail) for _ in range(6))
        leader_work_stopped = False

        async def stop_work() -> None:
            nonlocal leader_work_stopped
            deadline = time.monotonic() + self._grace
            try:
                await start_up.stop()
                await work.stop(self._grace)
                leader_work_stopped = await leader_work.stop(deadline - time.monotonic())
            except asyncio.CancelledError:
                await asyncio.gather(work.stop(), leader_work.stop())
                raise

        async def release_lease() -> None:
            await renewal.stop()
            if self._election and leader_work_stopped and not lost:
                await self._election.release()

        async def stop_events() -> None:
            try:
                if not lost:
                    await self._events.flush()
            finally:
                await events.stop()

        shared = Shared(
            self.client,
            self._informers,
            self._temporary_informers,
            self.recorder,
            self._metrics,
            self._tracing,
            len(self._controllers) > 1,
            defaultdict(list),
        )
        runners = [
            (Runner(each.internal, shared, self._fence_for(each.internal.leader_only)), each)
            for each in self._controllers.values()
        ]
        # The stack stops the parts in reverse order. Probes and webhooks are served until the work has stopped,
        # and the lease is renewed until the work's Events are written too.
        async with AsyncExitStack() as stack:
            self._count_requests(stack)
            stack.push_async_callback(release_lease)
            stack.push_async_callback(stop_events)
            events.start(self._observed(self._events.run, leader_only=True), "events")
            # Serve before the caches start, because a list may call our own conversion webhook.
            await self._serve(stack)
            stack.push_async_callback(caches.stop)
            self._caches = caches
            stack.callback(self._remove_temporary_informers)
            caches.start(self._measure_loop_lag(), "loop lag")
            for informer in self._informers.all():
                self._metrics.informers.add(informer)
                stack.callback(self._metrics.informers.discard, informer)
                caches.start(informer.run(), f"informer of {informer.kind.resource_type}")
            stack.push_async_callback(stop_work)
            start_up.start(self._start_work(runners, work, leader_work, renewal), "start-up")
            error = await failure
        raise error

    async def _start_work(
        self,
        runners: list[tuple[Runner[Any], Controller[Any]]],
        work: Stage,
        leader_work: Stage,
        renewal: Stage,
    ) -> None:
        def start(stage: Stage, leader_only: bool) -> None:
            for runner, controller in runners:
                if controller.internal.leader_only == leader_only:
                    stage.start(runner.run(), f"controller {controller.name}", runner.drain)
            for task, for_leader in self._tasks:
                if for_leader == leader_only:
                    stage.start(self._observed(task, leader_only), repr(task))

        # The certificate comes first, because listing a kind may need its conversion webhook to be trusted.
        early = [(runner, each) for runner, each in runners if each in self._certificate_controllers]
        runners = [pair for pair in runners if pair not in early]
        try:
            async with asyncio.timeout(self._sync_timeout):
                for runner, controller in early:
                    await runner.synced()
                    work.start(runner.run(), f"controller {controller.name}", runner.drain)
                for informer in self._informers.all():
                    await informer.synced()
        except TimeoutError:
            raise SyncTimeout(f"after {self._sync_timeout} s, {self._unsynced()}") from None
        start(work, leader_only=False)
        if self._election:
            await self._election.acquire()
            renewal.start(self._election.keep(), "lease renewal")
        start(leader_work, leader_only=True)
        self._leading.set()

    async def _serve(self, stack: AsyncExitStack) -> None:
        if self._probes:
            await stack.enter_async_context(serving(probes_app(self._health, self._readiness), self._probes))
        if server := self._metrics_server:
            app = metrics_app(self.registry, Authorizer(self.client) if server.authorize else None)
            certificate = Certificate(server.cert_dir, self._metrics) if server.cert_dir else None
            await stack.enter_async_context(serving(app, server.address, certificate))
        if hooks := self._webhooks:
            directory = hooks.cert_dir or Path(stack.enter_context(tempfile.TemporaryDirectory()))
            certificate = Certificate(directory, self._metrics)
            if self._keeper:
                self._keeper.start(directory, certificate.reload)
            app = webhooks_app(self._all_webhooks, self._metrics)
            await stack.enter_async_context(serving(app, hooks.address, certificate))

    def _manage_certificate(self, keeper: CertificateKeeper) -> None:
        def unpublished() -> str | None:
            waiting = any(each.store.list() and each.kind not in keeper.published for each in informers)
            return "the API server does not trust the certificate yet" if waiting else None

        self._keeper = keeper
        informers = [self.informer(kind, keeper.scope_of(kind)) for kind in keeper.configurations]
        self._certificate_controllers = [keeper.controller(kind) for kind in keeper.configurations]
        for controller in self._certificate_controllers:
            self.add(controller)
        self.add_readiness_check("webhook-certificate", unpublished)

    def _fence_for(self, leader_only: bool) -> Callable[[], None]:
        return self._election.fence if self._election and leader_only else lambda: None

    async def _observed(self, task: Task, leader_only: bool) -> None:
        write_observer.set(OwnWrites("tasks", self._fence_for(leader_only)))
        await task()

    def _count_requests(self, stack: AsyncExitStack) -> None:
        transport = self.client.internal.transport
        counters = dict[tuple[str, str], Callable[[], None]]()

        def count(method: str, code: str) -> None:
            if (method, code) not in counters:
                counters[method, code] = self._metrics.requests.labels(code, method, transport.host).inc
            counters[method, code]()

        transport.listeners.append(count)
        stack.callback(transport.listeners.remove, count)
        if self._tracing:
            stack.callback(setattr, transport, "around_call", transport.around_call)
            transport.around_call = self._tracing.request

    async def _measure_loop_lag(self) -> None:
        while True:
            due = time.monotonic() + 1
            await asyncio.sleep(1)
            self._metrics.loop_lag.observe(max(0, time.monotonic() - due))

    def _unsynced(self) -> str | None:
        return "; ".join(_why_unsynced(each) for each in self._informers.all() if not each.has_synced) or None

    def _dead_watches(self) -> str | None:
        dead = [
            f"cannot watch {informer.kind.resource_type}: {failure.error}"
            for informer in self._informers.all()
            if (failure := informer.failure)
            and (isinstance(failure.error, Forbidden) or time.monotonic() - failure.since >= DEAD_WATCH_SECONDS)
        ]
        return "; ".join(dead) or None

    def _refuse_if_started(self) -> None:
        if self._started:
            raise RuntimeError("this Manager has been started: it cannot be changed or run again")


def _why_unsynced(informer: Informer[Any]) -> str:
    return f"{informer.kind.resource_type} is not listed yet" + (
        f": {informer.failure.error}" if informer.failure else ""
    )
