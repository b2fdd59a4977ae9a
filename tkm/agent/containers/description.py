"""Describes one container by what decides its compilations: first from its spec, and then from what it really runs."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from tkm.agent.containers.code import CodeUnreadable, HashedFiles, read_contents
from tkm.agent.containers.mounts import PodVolumes
from tkm.agent.containers.runs import Run
from tkm.agent.learning.identity import Identity, hardware_factors
from tkm.agent.pod import NodePod
from tkm.api.hub import MAX_FACTORS, Vote
from tkm.api.names import GPU_ANNOTATION, LEARN_LABEL
from tkm.images.choose import Host
from tkm.pods.containers import asks_for_gpu, gpu_count
from tkm.pods.gangs import gang_of
from tkm.pods.workloads import hashed, short_image_name, spec_factors, without_ignored

_READING_SECONDS = 20

_threads = ThreadPoolExecutor(4, thread_name_prefix="code")
"""A volume on a network may hang, and must not take the threads that mounts need."""


class Actual(NamedTuple):
    identity: Identity
    contents: HashedFiles


@dataclass(frozen=True)
class Description:
    pod: NodePod
    containers: Sequence[Mapping[str, Any]]
    """The container that is followed, and then any others that mount its volumes."""
    cache_name: str
    host: Host

    @property
    def container(self) -> dict[str, Any]:
        return dict(self.containers[0])

    @property
    def service_account(self) -> str | None:
        """The account that the pod teaches as, if it has the label. A volume's attributes could say anything."""
        has_label = self.pod.metadata.labels.get(LEARN_LABEL) == self.cache_name
        return self.pod.spec.get("serviceAccountName", "default") if has_label else None

    @property
    def has_ranks(self) -> bool:
        has_claims = bool(self.container.get("resources", {}).get("claims"))
        return has_claims or gpu_count(self.container) > 1 or gang_of(self.pod.metadata, self.container) is not None

    def vote(self, subject: str) -> Vote | None:
        gang, name = gang_of(self.pod.metadata, self.container), self.container["name"]
        return gang and Vote(
            gang=gang.name,
            size=gang.size or None,
            pod=self.pod.metadata.uid,
            container=name,
            subject=subject,
            has_gpu=asks_for_gpu(self.container),
        )

    def expected(self, ignore: Collection[str]) -> Identity:
        return self._identity({"image": hashed(short_image_name(self.container.get("image", "")))}, ignore)

    async def actual(self, run: Run, ignore: Collection[str], volumes: PodVolumes | None) -> Actual:
        """Reads the container's code from `volumes`, and raises CodeUnreadable if that cannot be compared."""
        contents = HashedFiles()
        if volumes:

            def read() -> HashedFiles:
                mounts = list(volumes.mounts_of(self.container, but_for=self.pod.cache_volumes))
                return read_contents(self.container, mounts, with_code="code" not in ignore)

            try:
                async with asyncio.timeout(_READING_SECONDS):
                    contents = await asyncio.get_running_loop().run_in_executor(_threads, read)
            except (TimeoutError, OSError) as error:
                raise CodeUnreadable(f"reading its volumes failed: {str(error) or 'no answer'}") from None
        return Actual(self._identity({"image": hashed(run.digest), **contents.factors}, ignore), contents)

    def _identity(self, more: Mapping[str, str], ignore: Collection[str]) -> Identity:
        metadata, spec = self.pod.metadata, dict(self.pod.spec)
        factors = {**more, **hardware_factors(self.host, metadata.annotations.get(GPU_ANNOTATION))}
        factors = without_ignored(factors | spec_factors(metadata, spec, self.container), ignore)
        if others := [dict(each) for each in self.containers[1:]]:
            factors["containers"] = hashed(
                [without_ignored(spec_factors(metadata, spec, each), ignore) for each in others]
            )
            if images := sorted({each.get("image", "") for each in others} - {self.container.get("image")}):
                factors["code"] = hashed(factors.get("code"), images)
        if rest := dict(islice(factors.items(), MAX_FACTORS - 1, None)):
            factors = dict(islice(factors.items(), MAX_FACTORS - 1)) | {"env": hashed(rest)}
        return Identity(factors)
