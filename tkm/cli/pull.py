"""`tkm pull`"""

import os
import posixpath
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tkm.agent.gpus.inventory import host_with
from tkm.cli import output
from tkm.cli.keys import signers
from tkm.cli.session import BadUsage, Session, check_order
from tkm.images.choose import Host, NoFit, of_tree
from tkm.images.model import Image, Variant, to_json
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
    check_order(ref, directory)
    host = host_with(gpus)
    fetcher, image = await session.describe(ref, signers(**named))
    location = mount_path or os.path.abspath(directory)  # noqa: ASYNC240
    trees = _fitting_trees(host, image, [tree] if tree else image.tree_names, location)
    pulled = [(variant, each.location) for each in trees for variant in each.variants]

    total = sum(layer.size for variant, _ in pulled for layer in variant.layers)
    with output.progress("Pulling", lambda: total) as fetcher.progress:
        differing = await pull(fetcher, trees, directory)
    if differing:
        kept = f"kept {len(differing)} files that differ from the image's, such as {differing[0]}"
        output.warn([f"{kept}: pull into an empty directory to get those"])
    output.warn(
        f"{variant.tree.name} was captured at {variant.tree.path}, and may be built again anywhere else"
        for variant, at in pulled
        if variant.tree.path not in (None, at)
    )
    if session.wants_json:
        listing = [{**to_json(each.tree), "target": to_json(each.target), "location": at} for each, at in pulled]
        output.json({"digest": image.digest, "trees": listing})
        return
    print(f"Pulled {fetcher.repository.reference.at(image.digest)}. To use it:")
    for each in trees:
        print(f"  export {each.variants[0].tree.env}={shlex.quote(each.location)}")


def _fitting_trees(host: Host, image: Image, names: Sequence[str], location: str) -> list[TreeToPull]:
    trees, misfits = [], []
    for name in names:
        offered = of_tree(image.variants, name)
        try:
            variants = _only_target(offered) if host.lacks_gpu_for(offered) else host.choose(offered, None)
        except NoFit as error:
            misfits.append(error)
        else:
            subdirectory = name if len(names) > 1 else ""
            trees.append(TreeToPull(variants, subdirectory, posixpath.normpath(posixpath.join(location, subdirectory))))
    if not trees:
        raise misfits[0]
    output.warn(f"left out a tree: {misfit}" for misfit in misfits)
    return trees


def _only_target(variants: list[Variant]) -> list[Variant]:
    """With no GPU here and one target, the cache is surely for another machine, such as an image being built."""
    if len(variants) > 1:
        targets = ", ".join(dict.fromkeys(str(variant.target) for variant in variants))
        raise NoFit(f"this host has no GPU, so choose with --gpu from: {targets}")
    return variants
