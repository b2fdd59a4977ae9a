"""`tkm pull`"""

import os
import posixpath
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tkm.cli.gpus import host_with
from tkm.cli.keys import signers
from tkm.cli.session import BadUsage, Session
from tkm.images.choose import Host, NoFit, of_tree
from tkm.images.model import Variant, to_json
from tkm.images.pull import TreeToPull, pull


async def run(
    session: Session,
    ref: str,
    directory: Path,
    gpus: Sequence[str],
    tree: str | None,
    mount_path: str | None,
    **named: Any,
) -> None:
    if mount_path is not None and not mount_path.startswith("/"):
        raise BadUsage(f"--mount-path {mount_path} must be absolute")
    host = host_with(gpus)
    fetcher, image = await session.describe(ref, signers(**named))
    location = posixpath.normpath(mount_path or os.path.abspath(directory))  # noqa: ASYNC240
    names = [tree] if tree else image.tree_names
    placements, misfits = [], []
    for name in names:
        subdirectory = name if len(names) > 1 else ""
        try:
            variants = _choose(host, of_tree(image.variants, name))
        except NoFit as error:
            misfits.append(error)
        else:
            placements.append(
                TreeToPull(variants, subdirectory, posixpath.normpath(posixpath.join(location, subdirectory)))
            )
    if not placements:
        raise misfits[0]
    session.warn(f"left out a tree: {misfit}" for misfit in misfits)

    total = sum(layer.size for placement in placements for variant in placement.variants for layer in variant.layers)
    with session.progress("Pulling", lambda: total) as fetcher.progress:
        differing = await pull(fetcher, placements, directory)
    if differing:
        kept = f"kept {len(differing)} files that differ from the image's, such as {differing[0]}"
        session.warn([f"{kept}: pull into an empty directory to get those"])
    session.warn(
        f"{variant.tree.name} was captured at {variant.tree.path}, and may be built again anywhere else"
        for placement in placements
        for variant in placement.variants
        if variant.tree.path not in (None, placement.location)
    )
    if session.wants_json:
        trees = [
            {**to_json(variant.tree), "target": to_json(variant.target), "location": placement.location}
            for placement in placements
            for variant in placement.variants
        ]
        session.json({"digest": image.digest, "trees": trees})
        return
    print(f"Pulled {fetcher.repository.reference.at(image.digest)}. To use it:")
    for placement in placements:
        print(f"  export {placement.variants[0].tree.env}={shlex.quote(placement.location)}")


def _choose(host: Host, variants: list[Variant]) -> list[Variant]:
    """With no GPU here and one target, the cache is surely for another machine, such as an image being built."""
    if host.gpus or host.best(variants, None):
        return host.choose(variants, None)
    if len(variants) > 1:
        targets = ", ".join(dict.fromkeys(str(variant.target) for variant in variants))
        raise NoFit(f"this host has no GPU, so choose with --gpu from: {targets}")
    return variants
