"""`tkm pull`"""

import os
import posixpath
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tkm.caches.known import HEADERS
from tkm.caches.relocate import other_path_warning
from tkm.cli import output
from tkm.cli.keys import signers
from tkm.cli.session import BadUsage, Session, check_order
from tkm.gpus.discovery import host_with
from tkm.images.choose import Host, NoFit, gather
from tkm.images.model import Image, Variant, to_json
from tkm.images.pull import TreeToPull, pull


async def run(
    session: Session,
    ref: str,
    directory: Path,
    gpus: Sequence[str],
    tree: str | None,
    mount_path: str | None,
    workload: str | None,
    namespace: str | None,
    kubeconfig: Path | None,
    context: str | None,
    **signer_options: Any,
) -> None:
    if mount_path is not None and not mount_path.startswith("/"):
        raise BadUsage(f"--mount-path {mount_path} must be absolute")
    check_order(ref, directory)
    host = host_with(gpus)
    required = signers(**signer_options)
    repository = await session.open_source(ref, namespace=namespace, kubeconfig=kubeconfig, context=context)
    fetcher, image = await session.describe(repository, required, workload)
    location = mount_path or os.path.abspath(directory)  # noqa: ASYNC240
    names = [tree] if tree else [name for name in image.tree_names if name != HEADERS]
    trees = _fitting_trees(host, image, names or image.tree_names, location)
    if tree is None and HEADERS in image.tree_names:
        output.note([f"for Inductor's precompiled headers, also pull --tree {HEADERS} into the temporary directory"])
    pulled = [(variant, each.location) for each in trees for variant in each.variants]

    total = sum(layer.size for variant, _ in pulled for layer in variant.layers)
    with output.progress("Pulling", lambda: total) as fetcher.progress:
        waiting = [f"waiting for another pull into {directory}"]
        conflicts = await pull(fetcher, trees, directory, on_wait=lambda: output.note(waiting))
    if conflicts.replaced:
        output.warn([f"replaced {len(conflicts.replaced)} damaged files, such as {conflicts.replaced[0]}"])
    if conflicts.kept:
        kept = f"kept {len(conflicts.kept)} files that differ from the image's, such as {conflicts.kept[0]}"
        output.warn([f"{kept}: pull into an empty directory to get the image's versions"])
    output.warn(
        other_path_warning(variant.tree.name, variant.tree.path, at)
        for variant, at in pulled
        if variant.tree.path and variant.tree.path != at
    )
    if session.wants_json:
        listing = [{**_as_json(each), "target": to_json(each.target), "location": at} for each, at in pulled]
        output.json({"digest": image.digest, "trees": listing})
        return
    print(f"Pulled {fetcher.repository.reference.at(image.digest)}. To use it:")
    for each in trees:
        print(f"  export {each.variants[0].tree.env}={shlex.quote(each.location)}")


def _as_json(variant: Variant) -> Any:
    tree = variant.tree
    if variant.is_lifted:
        return {"name": tree.name, "kind": "triton", "env": tree.env, "kernels": tree.kernels, "from": variant.prefix}
    return to_json(tree)


def _fitting_trees(host: Host, image: Image, names: Sequence[str], location: str) -> list[TreeToPull]:
    def choose(offered: Sequence[Variant]) -> list[Variant]:
        return _only_target(offered) if host.lacks_gpu_for(offered) else host.choose_among(offered)

    # A single main tree is unpacked into the directory itself. Caches that the push discovered go in subdirectories.
    discovered = {variant.tree.name for variant in image.variants if variant.tree.discovered}
    main = [name for name in names if name not in discovered] or names
    trees, errors = [], []
    for name in names:
        try:
            variants = gather(image.variants, name, choose)
        except NoFit as error:
            errors.append(error)
        else:
            subdirectory = "" if [name] == list(main) else name
            trees.append(TreeToPull(variants, subdirectory, posixpath.normpath(posixpath.join(location, subdirectory))))
    if not trees:
        raise errors[0]
    output.warn(f"skipped a tree: {error}" for error in errors)
    return trees


def _only_target(variants: Sequence[Variant]) -> list[Variant]:
    """Picks the only target on a host with no GPU.

    The cache must be for another machine, as when it is pulled during a container image build.
    """
    if len({variant.layers if variant.is_lifted else variant for variant in variants}) > 1:
        targets = ", ".join(dict.fromkeys(str(variant.target) for variant in variants))
        raise NoFit(f"this host has no GPU, so choose with --gpu from: {targets}")
    return [variants[0]]
