"""Reads which trees and targets an image holds."""

from tkm.images import mcv_read, native
from tkm.images.fetch import Fetcher
from tkm.images.model import Image, Variant
from tkm.oci.errors import BadImage, LimitExceeded
from tkm.oci.manifests import MANIFEST_TYPES, Descriptor, Manifest, RawManifest
from tkm.oci.repository import Repository

_WARNINGS_KEPT = 5


class NotACache(BadImage):
    reason = "NotACacheImage"


async def describe(fetcher: Fetcher, root: RawManifest | None = None) -> Image:
    """Describes an image.

    The reference is resolved once, unless `root` is given, and after that only digests are followed.
    """
    repository = fetcher.repository
    root = root or await repository.manifest()
    variants: list[Variant] = []
    warnings: list[str] = []
    for manifest in await image_manifests(repository, root):
        if native.is_native(manifest):
            variants += native.variants_of(manifest)
        else:
            variants += await mcv_read.variants_of(fetcher, manifest, warnings)
        if len(variants) > repository.limits.manifests:
            raise LimitExceeded("the image holds more trees than the limit manifests allows")
    if root.parsed.manifests == ():
        raise NotACache(f"{repository.reference} is empty, as when a cache has withdrawn all that it had learned")
    if not variants:
        raise NotACache(f"{repository.reference} is not a cache image: make one with `tkm push`")
    return Image(root.digest, tuple(dict.fromkeys(variants)), tuple(dict.fromkeys(warnings))[:_WARNINGS_KEPT])


async def image_manifests(repository: Repository, root: RawManifest) -> list[Manifest]:
    """Returns the image manifests under `root`, in order."""
    limits, found, fetched = repository.limits, [], 0

    async def visit(manifest: Manifest, depth: int) -> None:
        nonlocal fetched
        native.is_native(manifest)  # This raises for a newer format, before it can be misread.
        if manifest.manifests is None:
            if len(manifest.layers or ()) > limits.layers:
                raise LimitExceeded("a manifest has more layers than the limit layers allows")
            found.append(manifest)
            return
        children = [child for child in manifest.manifests if _is_image(child)]
        fetched += len(children)
        if depth >= limits.nesting or fetched > limits.manifests:
            raise LimitExceeded("the image's indexes exceed the limit nesting or the limit manifests")
        for child in children:
            await visit((await repository.manifest(child.digest)).parsed, depth + 1)

    await visit(root.parsed, 0)
    return found


def _is_image(entry: Descriptor) -> bool:
    """Filters out the attestations that buildx lists next to the images."""
    return (
        entry.media_type in MANIFEST_TYPES
        and entry.annotation("vnd.docker.reference.type") != "attestation-manifest"
        and (entry.platform or {}).get("os") != "unknown"
    )
