"""Turns a cache's image into trusted revisions, and asks the registry no more often than it must."""

import asyncio
import random
import time
from dataclasses import dataclass, field, replace
from weakref import WeakValueDictionary

from tkm._errors import TkmError
from tkm.api._cache import AnyCache
from tkm.api._delivery import Revision
from tkm.api._duration import seconds
from tkm.images.describe import describe
from tkm.images.fetch import Fetcher
from tkm.kube import Condition, Key, Logger, find_condition
from tkm.oci.client import Registries
from tkm.oci.errors import BadReference, RegistryUnavailable
from tkm.oci.limits import Limits
from tkm.oci.network import NetworkOptions
from tkm.oci.reference import parse_reference
from tkm.runtime import Backoff, Trigger

_RETRY = Backoff(first=1, limit=60)
_TIMEOUT = 300
"""Long enough to read an image in mcv's format whole."""
_ATTEMPTS_PER_REGISTRY = 8

_log = Logger("tkm.operator")


@dataclass(frozen=True)
class Resolution:
    revisions: tuple[Revision, ...]
    """Those that are trusted now, newest first."""
    resolved: Condition
    verified: Condition
    due: float | None
    """When to ask the registry again, on the monotonic clock."""
    failures: int = 0
    since: float = field(default_factory=time.monotonic)

    @property
    def problem(self) -> Condition:
        """The condition that says why there is no revision."""
        return self.verified if self.resolved.holds else self.resolved

    @property
    def is_pending(self) -> bool:
        return self.resolved.status == "Unknown"


@dataclass
class _Inquiry:
    """The resolution of one spec."""

    inputs: object
    latest: Resolution
    attempt: asyncio.Task[None] | None = None


class Resolver:
    """Registries are asked in the background, so that a silent one holds up no reconcile.

    Reconciles come with every node's report, so each outcome is remembered until it is due again.
    """

    def __init__(self, network: NetworkOptions, limits: Limits) -> None:
        self.answered = Trigger()
        self._network, self._limits = network, limits
        self._inquiries: dict[Key, _Inquiry] = {}
        self._attempts: set[asyncio.Task[None]] = set()
        self._slots: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def run(self) -> None:
        """Owns the attempts, which end with it."""
        try:
            await asyncio.Future()
        finally:
            for attempt in self._attempts:
                attempt.cancel()
            await asyncio.gather(*self._attempts, return_exceptions=True)

    def forget(self, cache: Key) -> None:
        if (inquiry := self._inquiries.pop(cache, None)) and inquiry.attempt:
            inquiry.attempt.cancel()

    def resolve(self, cache: AnyCache, delivered: tuple[Revision, ...]) -> Resolution:
        """What is known now. `answered` fires when there is more."""
        inputs = cache.metadata.uid, cache.metadata.generation
        inquiry = self._inquiries.get(cache.key)
        if inquiry is None or inquiry.inputs != inputs:
            self.forget(cache.key)
            inquiry = _Inquiry(inputs, _as_recorded(cache, delivered) or _pending(cache, delivered))
            self._inquiries[cache.key] = inquiry
        if (due := inquiry.latest.due) is not None and due <= time.monotonic():
            inquiry.latest = replace(inquiry.latest, due=None)
            inquiry.attempt = asyncio.create_task(self._inquire(cache, inquiry))
            self._attempts.add(inquiry.attempt)
            inquiry.attempt.add_done_callback(self._attempts.discard)
        return inquiry.latest

    async def _inquire(self, cache: AnyCache, inquiry: _Inquiry) -> None:
        inquiry.latest = await self._attempt(cache, inquiry.latest.revisions, inquiry.latest.failures)
        self.answered.fire(cache.key)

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
        slots = self._slots.setdefault(reference.registry, asyncio.Semaphore(_ATTEMPTS_PER_REGISTRY))
        try:
            async with slots, asyncio.timeout(_TIMEOUT), Registries(self._network, self._limits) as registries:
                repository = registries.open(reference)
                described_before = {each.digest: each for each in known if each.repository == reference.name}
                if described_before and (same := described_before.get(await repository.current_digest())):
                    return same
                described = await describe(Fetcher(repository))
        except TimeoutError:
            raise RegistryUnavailable(f"{reference.registry} gave no answer within {_TIMEOUT} s") from None
        except TkmError:
            raise
        except Exception as error:
            _log.exception("could not resolve", image=image)
            raise TkmError(f"resolving failed with {type(error).__name__}: see the operator's log") from None
        return Revision(
            repository=reference.name, digest=described.digest, variants=described.variants, warnings=described.warnings
        )


def _pending(cache: AnyCache, delivered: tuple[Revision, ...]) -> Resolution:
    """Trust is withdrawn at once, whether or not the registry answers."""
    waiting = "Resolving", f"waiting for the registry to answer for {cache.spec.cache_image}"
    revisions = () if cache.spec.validate_signature else delivered[: cache.spec.revision_history_limit]
    return Resolution(revisions, Condition.of("Resolved", None, *waiting), Condition.of("Verified", None, *waiting), 0)


def _as_recorded(cache: AnyCache, delivered: tuple[Revision, ...]) -> Resolution | None:
    """What an earlier run of the operator found for this very spec, so that a restart moves no pinned tag."""
    status = cache.status
    if not (status and delivered and status.observed_generation == cache.metadata.generation):
        return None
    resolved, verified = (find_condition(status.conditions, type) for type in ("Resolved", "Verified"))
    if not (resolved and verified and resolved.holds and status.digest == delivered[0].digest):
        return None
    return Resolution(delivered, resolved, verified, due=0 if cache.spec.poll_interval else None)
