"""Lists the files of a local tree that go into a layer, and summarises the tree."""

import os

from tkm._common.files import read_small
from tkm._common.threads import checkpoint
from tkm.caches.autotuners import root_named_in
from tkm.caches.costs import Timeline
from tkm.caches.local import LocalTree
from tkm.caches.relocate import usual_location
from tkm.images.model import Tree
from tkm.oci.pack import Member


def members_of(local: LocalTree, prefix: str, strip: bool, location: str | None = None) -> list[Member]:
    """Lists the layer's files, relocated to a fixed path so that the digest does not depend on the build path."""
    files = local.files(strip)
    kind = local.source.kind
    root = str(local.source.root)
    present = set(files)
    fixed = location or usual_location(local.source.name)

    members = []
    for path in files:
        checkpoint()
        source = f"{root}/{path}"
        if kind.rewrites(path):
            content = kind.rewrite(path, read_small(source), fixed, present)
            members.append(Member(f"{prefix}/{path}", content, len(content)))
        else:
            status = os.stat(source)
            mtime_ns = status.st_mtime_ns if kind.keeps_times else 0
            members.append(Member(f"{prefix}/{path}", source, status.st_size, bool(status.st_mode & 0o100), mtime_ns))
    return members


def summarise(local: LocalTree, members: list[Member] | None = None) -> Tree:
    source = local.source
    members = members or members_of(local, "", strip=False)
    return Tree(
        name=source.name,
        kind=source.kind.name,
        env=source.env,
        files=len(members),
        size=sum(member.size for member in members),
        kernels=sum(entry.role == "kernel" for entry in local.entries),
        graphs=sum(entry.role == "graph" for entry in local.entries),
        versions=tuple(sorted({entry.version[:64] for entry in local.entries if entry.version}))[:8],
        cuda_major=min((entry.cuda_major for entry in local.entries if entry.cuda_major), default=None),
        path=bound_path(local),
        subdirectory=_subdirectory(local),
        discovered=(source.kind.is_opaque and not source.kind.is_declared) or None,
    )


def bound_path(local: LocalTree) -> str | None:
    """Returns the path at which the tree was captured, if it works only there."""
    source = local.source
    if source.kind.bound_to_path:
        return source.location or os.path.abspath(source.root)
    files = () if local.target.backend == "cpu" else local.files()
    return root_named_in(
        (source.root / path for path in files if source.kind.is_bundle(path)), source.kind.name != "inductor"
    )


def kernel_milliseconds(local: LocalTree) -> int | None:
    """Files that were copied without their times were all written within moments, which says nothing."""
    intervals = sorted(entry.compiled_during for entry in local.entries if entry.compiled_during)
    milliseconds = round(1000 * sum(map(Timeline().add, intervals)))
    return milliseconds if intervals and milliseconds >= 10 * len(intervals) else None


def _subdirectory(local: LocalTree) -> str | None:
    """Returns the tree's most recently modified subdirectory.

    For Inductor's headers it returns their parent directory, because Inductor also writes next to them.
    """
    newest, *_ = sorted(
        local.source.kind.subdirectories(local.source.root) or [""],
        key=lambda each: -(local.source.root / each).stat().st_mtime,
    )
    return newest.removesuffix("/precompiled_headers") or None
