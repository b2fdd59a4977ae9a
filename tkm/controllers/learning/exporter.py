"""Copies the image of all that a cache has learned from the hub to `learn.output`, and signs it.

The operator does this, and not the hub, because the hub parses tenants' files and so must not read their Secrets.
"""

import base64
import contextlib
from collections.abc import Callable
from pathlib import Path

from tkm._common.errors import TkmError
from tkm._common.text import decode
from tkm._hub_client import HubClient
from tkm.api.cache import AnyCache, LearnOutput, TritonKernelCache
from tkm.api.core import Secret
from tkm.api.delivery import TritonKernelCacheDelivery as Delivery
from tkm.api.learning import TritonKernelCacheLearning as Learning
from tkm.api.names import delivery_name
from tkm.controllers.cache.pull_secrets import PullSecrets
from tkm.controllers.learning.decisions import ExportOutcome
from tkm.kube import Key, KubeError
from tkm.oci.client import Registries
from tkm.oci.errors import BadReference
from tkm.oci.manifests import RawManifest
from tkm.oci.reference import parse_reference
from tkm.oci.repository import Repository
from tkm.oci.signing.keys import BadKey, PrivateKey, parse_private_key
from tkm.oci.signing.sign import sign
from tkm.runtime import Backoff, Context, Controller, Requeue, Trigger, changed, generation_changed

_RETRY = Backoff(first=2, limit=120)
_TIMEOUT_SECONDS = 1800


class Exporter:
    def __init__(self, registries: Callable[[], Registries], secrets: PullSecrets, token_file: Path) -> None:
        self._registries, self._secrets, self._token_file = registries, secrets, token_file
        self._outcomes: dict[Key, ExportOutcome] = {}
        self.finished = Trigger()
        self.controller = (
            Controller(
                TritonKernelCache,
                self._reconcile,
                name="tkm-learning-output",
                gone=self._gone,
                workers=2,
                when=generation_changed,
                timeout=_TIMEOUT_SECONDS,
            )
            .watches(Learning, lambda each, _: [each.spec.cache.key], when=changed(_exported_digest))
            .reads(Delivery)
        )

    def outcome(self, cache: AnyCache) -> ExportOutcome | None:
        """Returns the result of the last attempt for the cache's current `learn.output`."""
        last, learn = self._outcomes.get(cache.key), cache.spec.learn
        return last if last and learn and (last.cache_uid, last.output) == (cache.metadata.uid, learn.output) else None

    async def _reconcile(self, cache: TritonKernelCache, ctx: Context) -> Requeue | None:
        name, output = delivery_name(cache.key), cache.spec.learn and cache.spec.learn.output
        learning, delivery = ctx.cache.get(Learning, name), ctx.cache.get(Delivery, name)
        if not (
            output and learning and not learning.spec.is_paused and delivery and (digest := _exported_digest(learning))
        ):
            return None
        if (last := self.outcome(cache)) and (last.digest, last.error) == (digest, None):
            return None
        outcome = ExportOutcome(cache.metadata.uid, output, digest)
        try:
            await self._push(cache, output, delivery, digest, ctx)
        except TkmError as error:
            outcome = outcome._replace(error=error, failures=last.failures + 1 if last else 1)
        self._outcomes[cache.key] = outcome
        self.finished.fire(cache.key)
        return Requeue(after=_RETRY.after(outcome.failures)) if outcome.error else None

    async def _gone(self, key: Key, _: Context) -> None:
        self._outcomes.pop(key, None)

    async def _push(self, cache: AnyCache, output: LearnOutput, delivery: Delivery, digest: str, ctx: Context) -> None:
        """The tag moves last, so it never names an unsigned image."""
        if not (reference := parse_reference(output.image)).registry:
            raise BadReference("learn.output.image must be in a registry, not a local OCI layout")
        key = await _signing_key(cache, output, ctx)
        spec = cache.spec.model_copy(update={"image_pull_secrets": (output.push_secret,) if output.push_secret else ()})
        logins = await self._secrets.logins(cache.model_copy(update={"spec": spec}), reference, problems := list[str]())
        if problems:
            raise TkmError(problems[0])
        async with contextlib.AsyncExitStack() as stack:
            registries = await stack.enter_async_context(self._registries())
            stack.push_async_callback((hub := HubClient(self._token_file)).close)
            source = hub.repository(delivery, registries.limits)
            destination = registries.open(reference, logins[0].credential if logins else None)
            index = await _copy(source, destination, digest)
            if key:
                await sign(destination, index, key)
            await destination.put_manifest(index, reference.version)


def _exported_digest(learning: Learning) -> str | None:
    return learning.current.exported if learning.current else None


async def _copy(source: Repository, destination: Repository, digest: str) -> RawManifest:
    index = await source.manifest(digest)
    for entry in index.parsed.manifests or ():
        manifest = await source.manifest(entry.digest)
        for blob in filter(None, (manifest.parsed.config, *(manifest.parsed.layers or ()))):
            await destination.copy_blob(blob, source)
        await destination.put_manifest(manifest)
    await destination.put_manifest(index)
    return index


async def _signing_key(cache: AnyCache, output: LearnOutput, ctx: Context) -> PrivateKey | None:
    if output.signing_key is None:
        return None
    try:
        secret = await ctx.client.get(Secret, output.signing_key.name, namespace=cache.metadata.namespace)
        key, password = (
            decode(base64.b64decode(secret.data.get(f"cosign.{part}", ""))) for part in ("key", "password")
        )
        return parse_private_key(key, password.rstrip("\r\n"))
    except (KubeError, TkmError) as error:
        problem = str(error).replace("COSIGN_PASSWORD", "cosign.password")
        raise BadKey(f"cannot sign with the cosign.key in learn.output.signingKey: {problem}") from None
