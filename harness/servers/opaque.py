"""Pushes many small images quickly, from within this process."""

import os
import tempfile
from pathlib import Path

from tkm.caches.kinds import KINDS
from tkm.caches.local import Source, read_trees
from tkm.caches.targets import parse_target
from tkm.images.delta import Base
from tkm.images.push import Packing, push_index, push_trees, trees_in
from tkm.oci.client import Registries
from tkm.oci.reference import parse_reference
from tkm.oci.signing.sign import sign


async def push_files(image, files, key=None, credential=None, base=None):
    """Pushes `files` as one opaque tree for an H100, and returns the image's digest.

    `base` is the digest of an image in the same repository, whose layers the new image starts with.
    """
    with tempfile.TemporaryDirectory() as directory:
        for name, content in files.items():
            Path(directory, name).parent.mkdir(exist_ok=True)
            Path(directory, name).write_bytes(content)
            os.utime(Path(directory, name), (1e9, 1e9))
        trees = read_trees(
            [Source("data", KINDS["opaque"], "DATA", Path(directory), "/data")], [], parse_target("cuda:90")
        )
        async with Registries() as registries:
            repository = registries.open(reference := parse_reference(image), credential)
            if base:
                base = Base(repository, await trees_in(repository, await repository.manifest(base)))
            index = await push_index(repository, await push_trees(repository, trees, Packing(base=base)))
            if key:
                await sign(repository, index, key)
            await repository.put_manifest(index, reference.version)
    return index.digest
