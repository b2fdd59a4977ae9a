"""Uses a hub's store without a server."""

from itertools import chain

from tkm._common.files import walk_files
from tkm.caches.learnable import files_by_key
from tkm.caches.origins import read_origins as origins_in
from tkm.hub.migration import move_from_directory
from tkm.hub.places import InDirectory
from tkm.hub.store import CacheStore
from tkm.images.fetch import Fetcher
from tkm.learned import layers

__all__ = ["checked_layer", "files_of", "opened_store", "origins_in"]


async def opened_store(directory, published=()):
    await (store := CacheStore(InDirectory(directory / "image"), directory / "uploads")).load(published)
    await move_from_directory(directory, store)
    return store


async def checked_layer(store, partition, root, keys):
    files = files_by_key(keys, [path for path, _ in walk_files(root)])
    layer, size = await layers.pack(partition, root, chain(*files.values()), store.scratch.with_name("layer"))
    return layers.check(partition.tree, layers.Piece(layer.path, keys, keys), size, 1000)


async def files_of(store, record, directory, with_origins=False):
    directory.mkdir()
    variant = record.segment.variant if with_origins else record.files
    return {
        path: (directory / path).read_bytes()
        for path in await Fetcher(await store.place.open()).fetch(variant, directory)
    }
