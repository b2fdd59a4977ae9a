"""Downloads and unpacks one variant."""

import asyncio
import contextlib
import tempfile
from pathlib import Path

from tkm.images.model import Variant
from tkm.oci.manifests import Descriptor
from tkm.oci.repository import Progress, Repository
from tkm.oci.unpack import Unpacker


async def fetch_tree(
    repository: Repository,
    variant: Variant,
    destination: Path,
    *,
    open_to_all: bool = False,
    progress: Progress | None = None,
) -> None:
    """Fills the empty directory `destination`. If this raises, nothing writes there any more.

    Each layer streams to disk first, so that nothing parses it until its digest has been checked.
    """
    unpacker = Unpacker(destination, variant.prefix, repository.limits, open_to_all=open_to_all)
    for layer in variant.layers:
        with await asyncio.to_thread(lambda: tempfile.TemporaryFile(dir=destination.parent)) as spool:
            await repository.download(Descriptor(digest=layer.digest, size=layer.size), spool, progress)
            unpacking = asyncio.ensure_future(asyncio.to_thread(unpacker.apply, spool))
            try:
                await asyncio.shield(unpacking)
            except asyncio.CancelledError:
                unpacker.abandoned.set()
                with contextlib.suppress(Exception):
                    await unpacking
                raise
