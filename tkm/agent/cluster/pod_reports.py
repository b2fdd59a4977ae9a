"""Writes a report for each pod that has a volume. It is in the pod's namespace, and is deleted with the pod."""

import contextlib
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence

from tkm.agent.volumes.empty_dirs import volume_name
from tkm.agent.volumes.monitor import MonitoredVolume
from tkm.api.core import controller_of
from tkm.api.names import bounded_name
from tkm.api.report import Compilations, Hits, PodReport, VolumeReport, in_brief
from tkm.api.report import TritonKernelCacheReport as Report
from tkm.informers import Scope
from tkm.kube import Forbidden, Invalid, Key, NotFound, ObjectMeta
from tkm.runtime import Backoff, Context, Controller, Trigger

_OVER_LIMIT = "VolumeOverLimit"
_BATCH_SECONDS = 0.5
_RELEASED_KEPT = 1000
"""How many finished pods are remembered while their reports cannot be written, as when the API server is down."""


class PodReports:
    def __init__(
        self, node: str, live: Callable[[], Iterable[MonitoredVolume]], is_spooled: Callable[[str], bool]
    ) -> None:
        """`is_spooled` says whether entries of the pod with that UID are still on their way to the hub."""
        self._is_spooled = is_spooled
        self._unpublished: set[Key] = set()
        """The pods that have ended before all their entries were published."""
        self._node, self._live, self._trigger = node, live, Trigger()
        self._labels = {"tkm.io/node": bounded_name(node, 63)}
        self._released: OrderedDict[Key, list[MonitoredVolume]] = OrderedDict()
        self._written: dict[Key, PodReport] = {}
        self.controller = Controller(
            Report,
            self._reconcile,
            name="pod-report",
            scope=Scope(labels=self._labels),
            gone=self._write,
            backoff=Backoff(0.5, 60),
        ).triggered_by(self._trigger, delay=_BATCH_SECONDS)

    def changed(self, monitored: MonitoredVolume) -> None:
        if monitored.volume.pod_uid:
            if monitored.released:
                self._released.setdefault(_key(monitored), []).append(monitored)
                if len(self._released) > _RELEASED_KEPT:
                    self._released.popitem(last=False)
            self._trigger.fire(_key(monitored))

    def catch_up(self) -> None:
        """Queues the reports of the pods whose volumes changed before the controller started."""
        for key in {*self._released, *(_key(each) for each in self._live() if each.volume.pod_uid)}:
            self._trigger.fire(key)

    def note_publication(self) -> None:
        for key in [key for key in self._unpublished if not self._is_spooled(key.name)]:
            self._unpublished.remove(key)
            self._trigger.fire(key)

    async def _reconcile(self, stored: Report, ctx: Context) -> None:
        await self._write(stored.key, ctx, stored)

    async def _write(self, key: Key, ctx: Context, stored: Report | None = None) -> None:
        released = list(self._released.get(key, ()))
        live = [each for each in self._live() if _key(each) == key]
        before = stored.status if stored else self._written.get(key)
        if known := [*released, *live]:
            pod = known[0].volume.pod
            reported = {volume.name: volume.hits for volume in (before.volumes if before else ())}
            for each in known:
                each.earlier_hits = each.earlier_hits or reported.get(volume_name(each.volume.target), Hits())
            wanted = pod_report(self._node, before, known)
            # A report that was deleted with its pod is not recreated merely because the volumes are still mounted.
            if wanted != before:
                metadata = ObjectMeta(name=key.name, namespace=key.namespace, labels=self._labels)
                try:
                    await ctx.client.apply(Report(metadata=metadata, status=wanted).owned_by(pod, controller=False))
                except (Forbidden, Invalid, NotFound) as error:  # For example, the namespace is being deleted.
                    ctx.log.warning("could not report on a pod", error=error)
                for reason, note in events_for(before, wanted, is_bounded=any(each.volume.on_disk for each in known)):
                    ctx.event(pod, reason, note, warning=True)
                    if reason == _OVER_LIMIT and (owner := await controller_of(ctx.client, pod)):
                        ctx.event(owner, reason, f"{wanted.pod}: {note}", warning=True)
            self._written[key] = wanted
        elif stored and stored.status.active:  # The volumes were removed while no agent was running.
            with contextlib.suppress(NotFound):
                await ctx.client.patch(stored, {"status": {"active": False}})
        elif stored and any(volume.unpublished for volume in stored.status.volumes):
            await self._report_once_published(stored, ctx)
        if not live:
            self._written.pop(key, None)
        if self._released.get(key) == released:
            del self._released[key]

    async def _report_once_published(self, stored: Report, ctx: Context) -> None:
        if self._is_spooled(stored.key.name):
            self._unpublished.add(stored.key)
        else:
            with contextlib.suppress(NotFound):
                volumes = [volume.to_json() | {"unpublished": False} for volume in stored.status.volumes]
                await ctx.client.patch(stored, {"status": {"volumes": volumes}})


def pod_report(node: str, before: PodReport | None, monitored: Sequence[MonitoredVolume]) -> PodReport:
    """Returns the report for one pod's volumes. It keeps what `before` says of volumes that have no newer findings."""
    volumes = {volume.name: volume for volume in (before.volumes if before else ())}
    for each in monitored:
        name = volume_name(each.volume.target)
        if each.findings is not None or name not in volumes:
            volumes[name] = _volume_report(name, each)
        if each.was_never_seen:
            so_far = volumes[name].compilations.model_copy(update={"incomplete": True})
            volumes[name] = volumes[name].model_copy(update={"compilations": so_far})
    containers = {each.name: each for each in (before.containers if before else ())}
    containers |= {each.container.name: each.container for each in monitored if each.container}
    compiled = sum(volume.compilations.compiled for volume in volumes.values())
    # A cold pod already has a ColdStart Event. A warm pod gets one CacheMiss Event, when it stops compiling.
    has_misses = compiled > 0 and any(volume.state == "Warm" for volume in volumes.values())
    stopped_compiling = all(each.settled or each.released for each in monitored)
    return PodReport(
        pod=monitored[0].volume.pod_name,
        node=node,
        active=not all(each.released for each in monitored),
        compiled=compiled,
        announced=bool(before and before.announced) or (has_misses and stopped_compiling),
        volumes=tuple(volumes[name] for name in sorted(volumes)),
        containers=tuple(containers[name] for name in sorted(containers)),
    )


def _key(monitored: MonitoredVolume) -> Key:
    return Key(monitored.volume.pod_uid, monitored.volume.namespace)


def _volume_report(name: str, monitored: MonitoredVolume) -> VolumeReport:
    volume, hits, earlier = monitored.volume, monitored.hits, monitored.earlier_hits or Hits()
    seconds, gpus = round(earlier.seconds + hits.seconds, 2), volume.gpus or 0
    filled_at = volume.filled_at or (volume.handed_over_ns / 1e9 if volume.layers else None)
    return VolumeReport(
        gpus=gpus,
        filled_at=filled_at and round(filled_at, 1),
        hits=Hits(
            count=earlier.count + hits.count,
            seconds=seconds,
            gpu_seconds=round(seconds * gpus, 2),
            untimed=earlier.untimed + hits.untimed,
            incomplete=hits.incomplete,
            taught=hits.taught or earlier.taught,
        ),
        unpublished=monitored.unpublished,
        name=name,
        cache_name=volume.attributes["cacheName"][:253],
        delivery=volume.delivery,
        tree=volume.tree and volume.tree[:64],
        trees=volume.trees,
        state=volume.state,
        digest=volume.digest,
        choice=volume.choice,
        targets=volume.targets,
        learned=volume.learned_entries,
        teaches=volume.teaches,
        reason=volume.reason,
        message=volume.message,
        over_limit=monitored.over_limit,
        compilations=Compilations.of(monitored.findings, volume.tree or volume.attributes.get("tree", "")[:64])
        if monitored.findings
        else Compilations(),
    )


def events_for(before: PodReport | None, after: PodReport, is_bounded: bool = False) -> Iterable[tuple[str, str]]:
    """Yields the reason and note of each warning Event that the change in a pod's report calls for."""
    if after.announced and not (before and before.announced):
        brief = in_brief(volume.compilations for volume in after.volumes)
        yield (
            "CacheMiss",
            f"compiled {after.compiled} that the cache lacks; `tkm explain {after.pod}` has more: {brief}",
        )
    already = {volume.name for volume in (before.volumes if before else ()) if volume.over_limit}
    for volume in after.volumes:
        if volume.over_limit and volume.name not in already:
            bounded = (
                f"the pod has nearly reached its limit, mostly in {volume.name}, and its writes will fail: "
                "the limit is agent.volumeSize, or half of what was free on the node's disk if that was less"
            )
            unbounded = f"the pod has written more to {volume.name} than agent.volumeSize, and may fill the node"
            yield _OVER_LIMIT, bounded if is_bounded else unbounded
