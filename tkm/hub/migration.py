"""Moves a cache's entries out of a store of version 1, or out of the hub's directory and into a registry."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from tkm._common.errors import TkmError
from tkm._common.files import remove_tree
from tkm._common.threads import in_thread
from tkm.api.delivery import Segment
from tkm.api.hub import Partition
from tkm.caches.learnable import files_by_key
from tkm.caches.origins import Origin
from tkm.hub.places import InDirectory
from tkm.hub.store import CacheStore
from tkm.images.fetch import Fetcher
from tkm.kube import Logger, Model
from tkm.learned import image, layers
from tkm.learned.usage import Usage

_log = Logger("tkm.hub")


@dataclass(frozen=True)
class _Entry:
    learned_at: float
    origin: Origin


class _Record(Model):
    """In version 1, a file in `records` described each segment of the OCI layout in `layout`."""

    segment: Segment
    partition: Partition
    entries: Mapping[str, _Entry]


async def move_from_directory(directory: Path, store: CacheStore) -> None:
    """The old files are removed last, and entries that arrive twice are dropped, so a crash loses nothing."""
    if records := await in_thread(lambda: sorted(directory.glob("records/*.json"))):
        for file in records:
            try:
                await _take_version_1(_Record.model_validate_json(file.read_bytes()), directory / "layout", store)
            except (ValueError, TkmError) as error:
                _log.warning("dropping a damaged segment", record=file, error=error)
        if (usage := directory / "usage.json").exists():
            store.usage = Usage.decode(usage.read_bytes())
        await store.commit(list(store.records))
        usage.unlink(missing_ok=True)
        for name in ("records", "layout", "scratch"):
            await in_thread(remove_tree, directory / name)
    if not isinstance(store.place, InDirectory) and (directory / "image").exists():
        await (old := CacheStore(place := InDirectory(directory / "image"), store.scratch)).load()
        await old.drop_damaged_segments()
        for record in old.stored:
            (layer := store.new_file()).hardlink_to(place.blob(record.tree.digests[0]))
            piece = layers.Piece(layer, record.entries, record.entries)
            checked = await in_thread(layers.check, record.partition.tree, piece, 1 << 60, 1 << 30)
            store.take(image.new_record(record.partition, record.source, record.entries, *checked), layer)
        store.usage = old.usage
        await store.commit(list(store.records))
        await place.remove()


async def _take_version_1(record: _Record, layout: Path, store: CacheStore) -> None:
    origins = {key: replace(each.origin, learned_at=each.learned_at) for key, each in record.entries.items()}
    (root := store.new_file()).mkdir()
    try:
        sizes = await Fetcher(await InDirectory(layout).open()).fetch(record.segment.variant, root)
        paths = (path for some in files_by_key(origins, sizes).values() for path in some)
        layer, size = await layers.pack(record.partition, root, paths, store.new_file())
    finally:
        await in_thread(remove_tree, root)
    piece = layers.Piece(layer.path, origins, origins)
    checked = await in_thread(layers.check, record.partition.tree, piece, size, len(sizes))
    store.take(image.new_record(record.partition, None, origins, *checked), layer.path)
