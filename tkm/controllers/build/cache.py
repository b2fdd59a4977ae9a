"""Points the cache that a build names at the digest that it published."""

from tkm.api.build import BuildStatus
from tkm.api.build import TritonKernelCacheBuild as Build
from tkm.api.cache import CacheSpec, TritonKernelCache
from tkm.controllers.build.status import stamped_conditions
from tkm.kube import Condition, Forbidden, Invalid, ObjectMeta
from tkm.oci.reference import parse_reference
from tkm.runtime import Context, Requeue

_CREATED_BY = "tkm.io/created-by-build"


async def keep_cache(build: Build, status: BuildStatus, ctx: Context) -> Requeue | None:
    if status.phase != "Succeeded" or not build.spec.cache_name:
        return None
    try:
        updated = await _update_cache(build, status, ctx)
    except (Forbidden, Invalid) as error:
        updated = Condition.of("CacheUpdated", False, "Refused", error.message[:1000])
    conditions = stamped_conditions(build, status.conditions[0], updated)
    await ctx.apply_status(build, status.model_copy(update={"conditions": conditions}))
    return Requeue(after=60) if updated.reason == "Refused" else None


def warn_if_taken(build: Build, ctx: Context) -> None:
    """Says before the build runs what its condition would say only afterwards."""
    name = build.spec.cache_name
    existing = ctx.cache.get(TritonKernelCache, name, namespace=build.metadata.namespace) if name else None
    if existing and not _was_created_by(existing, build):
        note = f"the cache {name} was not created by this build, so it will not be updated: delete it, or name another"
        ctx.event(build, "NotCreatedByBuild", note, warning=True)


def _was_created_by(cache: TritonKernelCache, build: Build) -> bool:
    return cache.metadata.annotations.get(_CREATED_BY) == build.metadata.name


async def _update_cache(build: Build, status: BuildStatus, ctx: Context) -> Condition:
    name = build.spec.cache_name or ""
    namespace = build.metadata.namespace
    output = build.spec.output
    reference = parse_reference(output.image)
    wanted = CacheSpec(
        cache_image=f"{reference}@{status.digest}",
        image_pull_secrets=(output.pull_secret,) if output.pull_secret else (),
        trees=build.spec.trees,
    )
    existing = ctx.cache.get(TritonKernelCache, name, namespace=namespace)
    if existing is None:
        metadata = ObjectMeta(name=name, namespace=namespace, annotations={_CREATED_BY: build.metadata.name})
        await ctx.client.create(TritonKernelCache(metadata=metadata, spec=wanted))
    elif not _was_created_by(existing, build):
        advice = f"the cache {name} was not created by this build, and is left alone: point it at {wanted.cache_image}"
        return Condition.of("CacheUpdated", False, "NotCreatedByBuild", advice)
    elif not build.holds("CacheUpdated"):
        # Patch only once per build, so that a manual rollback is not undone. Keep signers and secrets that users added.
        change = {
            key: value
            for key, value in wanted.to_json().items()
            if key != "imagePullSecrets" or output.pull_secret or not existing.spec.image_pull_secrets
        }
        await ctx.client.patch(existing, {"spec": change}, if_unchanged=True)
    message = f"the cache {name} was set to {status.digest}"
    if output.push_secret and not output.pull_secret:
        message += ", and gets no push credential: if the registry needs a login to pull, set output.pullSecret"
    return Condition.of("CacheUpdated", True, "Updated", message)
