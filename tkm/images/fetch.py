"""Downloads and unpacks one tree."""

import contextlib
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tkm._common.threads import in_thread
from tkm._common.waiting import one_behind
from tkm.caches.kinds import KINDS
from tkm.images.model import Blob, Variant
from tkm.oci.limits import Limits
from tkm.oci.repository import OnBytes, Repository
from tkm.oci.unpack import Unpacker


class Present(NamedTuple):
    """The files that a directory already holds, which are those of a tree's first `layers` layers."""

    layers: int
    sizes: Mapping[str, int]


def unpacker_for(variant: Variant, destination: Path, limits: Limits, open_to_all: bool = False) -> Unpacker:
    keep_mtimes = KINDS[variant.tree.kind].is_opaque
    return Unpacker(destination, variant.prefix, limits, open_to_all=open_to_all, keep_mtimes=keep_mtimes)


class Fetcher:
    """Downloads each layer to disk first, so that nothing parses it before its digest is verified.

    With `keep_until`, a layer that is applied with `keep` stays on disk until that stack closes, for a later fetch.
    """

    def __init__(self, repository: Repository, keep_until: contextlib.AsyncExitStack | None = None) -> None:
        self.repository, self._keep_until = repository, keep_until
        self.progress: OnBytes | None = None
        self._kept: dict[Blob, BinaryIO] = {}

    async def fetch(
        self, variant: Variant, destination: Path, *, open_to_all: bool = False, present: Present | None = None
    ) -> dict[str, int]:
        """Unpacks `variant` into `destination`, which holds only what is `present`. Returns the size of each file.

        If this raises, no thread is still writing to `destination`.
        """
        unpacker = unpacker_for(variant, destination, self.repository.limits, open_to_all)
        if present:
            await in_thread(unpacker.adopt, present.sizes)
        await self.apply(variant.layers[present.layers if present else 0 :], unpacker, destination.parent)
        return unpacker.sizes()

    async def apply(self, layers: Sequence[Blob], unpacker: Unpacker, scratch: Path, keep: bool = False) -> None:
        """Downloads each layer while the one before it is unpacked."""

        async def unpack(layer: Blob, spool: BinaryIO) -> None:
            await in_thread(unpacker.apply, spool)
            if layer not in self._kept:
                await in_thread(spool.close)

        async with contextlib.AsyncExitStack() as spools, one_behind() as start:
            for layer in layers:
                if (spool := self._kept.get(layer)) is None:
                    owner = self._keep_until if keep and self._keep_until else spools
                    spool = owner.enter_context(await in_thread(_spool_in, scratch))
                    await self.repository.download(layer.descriptor, spool, self.progress)
                    if owner is not spools:
                        self._kept[layer] = spool
                await start(partial(unpack, layer, spool))


def _spool_in(directory: Path) -> BinaryIO:
    return tempfile.TemporaryFile(dir=directory)
