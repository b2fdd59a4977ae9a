"""Fills a pod's emptyDir volumes from a pinned digest, without any privileges."""

import asyncio
import contextlib
from collections.abc import Sequence
from pathlib import Path

from tkm._common.errors import TkmError
from tkm._common.files import make_open_directories
from tkm.gpus.discovery import host_with
from tkm.helper.environment import Environment
from tkm.images.choose import Host, NoFit, NoSuchTree, gather
from tkm.images.describe import describe
from tkm.images.fetch import Fetcher
from tkm.images.model import Image, Variant
from tkm.images.pull import TreeToPull, pull
from tkm.pods.plans import DELIVERED_MARK, Outcome


class NoRevision(TkmError):
    reason = "RevisionNotFound"


class PullTimeout(TkmError):
    reason = "PullTimeout"


async def deliver(environment: Environment) -> Outcome:
    plan = environment.plan
    if plan.image is None:
        raise NoRevision("the cache had no such trusted revision when the pod was created")
    try:
        async with asyncio.timeout(None if plan.required else plan.seconds):
            return await _pull_all(environment)
    except TimeoutError:
        raise PullTimeout(f"the pull took more than {plan.seconds:g} s: set tkm.io/wait-timeout") from None


async def _pull_all(environment: Environment) -> Outcome:
    plan = environment.plan
    host = host_with([plan.gpu] if plan.gpu else [])
    fetcher, image, passed_over = await _revision_that_fits(environment, host)
    delivered: list[Variant] = []
    mismatch, is_fatal = None, False

    def choose(offered: Sequence[Variant]) -> list[Variant]:
        return _best_guess(host, offered) if host.lacks_gpu_for(offered) else host.choose_among(offered)

    for place in plan.places:
        try:
            variants = gather(image.variants, place.tree, choose)
        except NoSuchTree:
            continue
        except NoFit as error:  # A tree in the shared volume need not exist for every GPU.
            mismatch, is_fatal = error, is_fatal or (plan.required and not place.is_shared)
            continue
        directory = Path(place.directory)
        make_open_directories(directory.parent, directory.name)
        await pull(fetcher, [TreeToPull(variants, "", place.location)], directory, open_to_all=True)
        delivered += variants
    (environment.scratch / DELIVERED_MARK).touch()
    if mismatch and (is_fatal or not delivered):
        raise mismatch
    return Outcome(
        digest=image.digest,
        trees=tuple(dict.fromkeys(variant.tree.name for variant in delivered)),
        targets=tuple(dict.fromkeys(str(variant.target) for variant in delivered))[:16],
        reason=mismatch.reason if mismatch else passed_over and "OlderRevision",
        message=str(mismatch) if mismatch else passed_over,
    )


async def _revision_that_fits(environment: Environment, host: Host) -> tuple[Fetcher, Image, str | None]:
    """Returns the plan's image, unless only another revision fits the GPU. In that case, it also says why."""
    fetcher = Fetcher(await environment.open())
    image = await describe(fetcher)
    if host.gpus and not host.fit_of(image.variants).has_gpu_code:
        for reference in environment.plan.other_revisions:
            with contextlib.suppress(TkmError):
                other_fetcher = Fetcher(await environment.open(reference))
                if host.fit_of((other := await describe(other_fetcher)).variants).has_gpu_code:
                    return other_fetcher, other, f"{image.digest} has nothing for {' or '.join(map(str, host.gpus))}"
    return fetcher, image, None


def _best_guess(host: Host, variants: Sequence[Variant]) -> list[Variant]:
    """Chooses variants when no GPU is visible: the only one, or all of them if they can share a directory."""
    runnable = {each.layers: each for each in variants if each.target.cpu_arch in (None, host.cpu)}
    if len(runnable) == 1 or (runnable and variants[0].is_mergeable):
        return list(runnable.values())
    raise NoFit(f"the init container sees no GPU, so name one for {variants[0].tree.name} with tkm.io/gpu")
