"""Turns a cache's image into trusted revisions, and asks the registry no more often than it must."""

import asyncio
import random
import time
from dataclasses import dataclass

from tkm._errors import TkmError
from tkm.api._cache import AnyCache
from tkm.api._delivery import Revision
from tkm.api._duration import seconds
from tkm.images.describe import describe
from tkm.kube import Condition, Key, find_condition
from tkm.oci.client import Registries
from tkm.oci.errors import BadReference, RegistryUnavailable
from tkm.oci.limits import Limits
from tkm.oci.network import NetworkOptions
from tkm.oci.reference import parse_reference
from tkm.runtime import Backoff

_RETRY = Backoff(first=1, limit=60)
_TIMEOUT = 60


@dataclass(frozen=True)
class Resolution:
    revisions: tuple[Revision, ...]
    """Those that are trusted now, newest first."""
    resolved: Condition
    verified: Condition
    due: float | None
    """When to ask the registry again, on the monotonic clock."""
    failures: int = 0

    @property
    def problem(self) -> Condition:
        """The condition that says why there is no revision."""
        return self.verified if self.resolved.holds else self.resolved


class Resolver:
    """Reconciles come with every node's report, so each outcome is remembered until it is due again."""

    def __init__(self, network: NetworkOptions, limits: Limits) -> None:
        self._network, self._limits = network, limits
        self._last: dict[Key, tuple[object, Resolution]] = {}

    def forget(self, cache: Key) -> None:
        self._last.pop(cache, None)

    async def resolve(self, cache: AnyCache, delivered: tuple[Revision, ...]) -> Resolution:
        inputs = cache.metadata.uid, cache.metadata.generation
        last_inputs, last = self._last.get(cache.key, (None, None))
        if last is None or last_inputs != inputs:
            last = _as_recorded(cache, delivered)
        if last is None or (last.due is not None and last.due <= time.monotonic()):
            last = await self._attempt(cache, last.revisions if last else delivered, last.failures if last else 0)
        self._last[cache.key] = inputs, last
        return last

    async def _attempt(self, cache: AnyCache, known: tuple[Revision, ...], failures: int) -> Resolution:
        spec = cache.spec
        if spec.validate_signature:
            known = ()
            verified = Condition.of(
                "Verified",
                False,
                "VerificationUnavailable",
                "this release cannot verify signatures, so nothing is delivered: "
                "set validateSignature to false to accept the image unverified",
            )
        else:
            verified = Condition.of("Verified", False, "NotRequired", "no signature is asked for")
        try:
            newest = await self._fetch(spec.cache_image, known)
        except TkmError as error:
            pause = _RETRY.after(failures + 1) * random.uniform(0.8, 1)
            due = None if isinstance(error, BadReference) else time.monotonic() + pause
            resolved = Condition.of("Resolved", False, error.reason, str(error))
            return Resolution(known[: spec.revision_history_limit], resolved, verified, due, failures + 1)
        older = [revision for revision in known if revision.digest != newest.digest]
        revisions = () if spec.validate_signature else (newest, *older)[: spec.revision_history_limit]
        resolved = Condition.of("Resolved", True, "Resolved", f"{spec.cache_image} is {newest.digest}")
        due = time.monotonic() + seconds(spec.poll_interval) if spec.poll_interval else None
        return Resolution(revisions, resolved, verified, due)

    async def _fetch(self, image: str, known: tuple[Revision, ...]) -> Revision:
        reference = parse_reference(image)
        if not reference.registry:
            raise BadReference("cacheImage must be in a registry, not a local OCI layout")
        try:
            async with asyncio.timeout(_TIMEOUT), Registries(self._network, self._limits) as registries:
                repository = registries.open(reference)
                described_before = {each.digest: each for each in known if each.repository == reference.name}
                if described_before and (same := described_before.get(await repository.current_digest())):
                    return same
                described = await describe(repository)
        except TimeoutError:
            raise RegistryUnavailable(f"{reference.registry} gave no answer within {_TIMEOUT} s") from None
        return Revision(repository=reference.name, digest=described.digest, variants=described.variants)


def _as_recorded(cache: AnyCache, delivered: tuple[Revision, ...]) -> Resolution | None:
    """What an earlier run of the operator found for this very spec, so that a restart moves no pinned tag."""
    status = cache.status
    if not (status and delivered and status.observed_generation == cache.metadata.generation):
        return None
    resolved, verified = (find_condition(status.conditions, type) for type in ("Resolved", "Verified"))
    if not (resolved and verified and resolved.holds and status.digest == delivered[0].digest):
        return None
    return Resolution(delivered, resolved, verified, due=0 if cache.spec.poll_interval else None)
