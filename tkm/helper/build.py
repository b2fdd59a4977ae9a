"""The steps of a build. A step that parses the workload's files never has a secret mounted."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from tkm._common.errors import TkmError
from tkm._common.text import printable
from tkm._common.threads import in_thread
from tkm.api.report import Compilations
from tkm.caches.local import NothingCompiled, Source, read_trees
from tkm.caches.misses.baseline import Baseline
from tkm.caches.misses.causes import Miss
from tkm.caches.misses.scanner import Findings, MissScanner
from tkm.helper import parts
from tkm.helper.environment import Environment
from tkm.helper.outside import left_in_temporary_directory, query_watcher
from tkm.images.delta import Base
from tkm.images.merge import can_merge, merged
from tkm.images.native import PackedTree
from tkm.images.push import Packing, copy_trees, push_index, push_trees, trees_in
from tkm.oci.errors import ImageNotFound
from tkm.oci.manifests import RawManifest
from tkm.oci.reference import Reference
from tkm.oci.repository import Repository
from tkm.oci.signing.sign import sign
from tkm.pods.plans import DELIVERED_MARK, PART_GONE, Outcome, Place

_MISSES_REPORTED = 6


class SameTarget(TkmError):
    reason = "SameTarget"


class PartGone(TkmError):
    reason = PART_GONE


async def pack(environment: Environment) -> Outcome:
    """Packs the compiled trees into an OCI layout, on a volume that only TKM's containers mount."""
    plan = environment.plan
    sources = [
        Source(
            place.tree, environment.kind_of(place), place.env, Path(place.directory), place.location, may_be_empty=True
        )
        for place in _used_places(environment)
    ]
    warnings: list[str] = []
    try:
        trees = read_trees(sources, warnings)
        layout = _layout(environment)
    except NothingCompiled:
        seen = [f"it compiled {each.files} files in {each.path}" for each in left_in_temporary_directory(environment)]
        advice = (
            "the workload compiled nothing into any tree: check that it uses one of the variables that `tkm env` "
            "lists, or add its compiler's variable to spec.trees"
        )
        raise NothingCompiled("; ".join([advice, *seen, *warnings])) from None
    print(*(printable(warning, 4096) for warning in warnings), sep="\n")
    packing = Packing(strip=plan.strip, built_for=plan.built_for, record_times=True)
    index = await push_index(layout, await push_trees(layout, trees, packing))
    await layout.put_manifest(index, "latest")
    written = (trees[0].source.root / trees[0].files()[0]).stat()
    return Outcome(digest=index.digest, owner=(written.st_uid, written.st_gid))


def _used_places(environment: Environment) -> list[Place]:
    """Returns the places that exist. In the shared volume, a tree has no directory until something is written to it."""
    return [place for place in environment.plan.places if Path(place.directory).is_dir()]


async def push(environment: Environment) -> Outcome:
    """Pushes the packed layout to the registry as one part of the build. The output's tag does not move."""
    layout = _layout(environment)
    repository = await environment.open()
    trees = await trees_in(layout, await layout.manifest("latest"))
    base = (
        await _last_output(repository, environment.plan.will_be_signed) if any(each.listing for each in trees) else None
    )
    try:
        trees = await copy_trees(layout, repository, trees, Packing(base=base, note=print))
    except (TkmError, OSError) as error:  # What was compiled must not be lost for the sake of a smaller image.
        if base is None:
            raise
        print(f"pushing whole trees, because they could not be compared with {repository.reference}: {error}")
        trees = await copy_trees(layout, repository, trees, Packing())
    index = await push_index(repository, trees)
    await parts.keep(repository, index, environment.plan.target_name, environment.plan.will_be_signed)
    return Outcome(digest=index.digest, targets=tuple(dict.fromkeys(str(tree.target) for tree in trees))[:16])


async def _last_output(repository: Repository, will_be_signed: bool) -> Base | None:
    """This step has no key to verify the image with, so for a signed build it compares with the files themselves."""
    try:
        base = Base(repository, await trees_in(repository, await repository.manifest()), is_implicit=True)
    except TkmError as error:
        print(f"pushing whole trees, because there is no earlier image to build on: {error}")
        return None
    return base.without_listings() if will_be_signed else base


async def check(environment: Environment) -> Outcome:
    """Reports what the workload compiled after the cache was delivered."""
    since_ns = (environment.scratch / DELIVERED_MARK).stat().st_mtime_ns
    places = _used_places(environment)
    shipped = {
        place: Baseline.of(environment.kind_of(place), [Path(place.directory)], since_ns, bounded=False)
        for place in places
    }

    def scan(place: Place) -> Findings:
        baselines = shipped[place] if shipped[place].keys else None, list(shipped.values())
        return MissScanner(environment.kind_of(place), Path(place.directory), since_ns, lambda: baselines).look()

    found = await in_thread(lambda: list(map(scan, places)))
    misses = sum((each.misses for each in found), Counter[Miss]())
    total = Compilations.of(Findings(misses, sum(each.unknown for each in found), all(each.complete for each in found)))
    reported = total.model_copy(update={"misses": total.misses[:_MISSES_REPORTED]})
    return (await query_watcher(environment)).model_copy(update={"compilations": reported})


async def publish(environment: Environment) -> Outcome:
    """Combines the targets' images into one and signs it. The tag moves last, so it never names an unsigned image."""
    repository, key = await environment.open(), environment.signing_key()
    by_name_and_target: dict[object, dict[object, PackedTree]] = defaultdict(dict)
    for digest in environment.plan.digests:
        for tree in await trees_in(repository, await _part(repository, digest)):
            by_name_and_target[tree.tree.name, tree.target][tree.digests] = tree
    index = await push_index(
        repository,
        [await _merged(environment, repository, list(each.values())) for each in by_name_and_target.values()],
    )
    if key:
        await sign(repository, index, key)
    await repository.put_manifest(index, repository.reference.version)
    await parts.release(repository)
    return Outcome(digest=index.digest)


async def _part(repository: Repository, digest: str) -> RawManifest:
    try:
        return await repository.manifest(digest)
    except ImageNotFound:
        gone = repository.reference.at(digest)
        raise PartGone(f"{gone} is gone: check that nothing deletes the tkm-part- tags, and build again") from None


async def _merged(environment: Environment, repository: Repository, trees: Sequence[PackedTree]) -> PackedTree:
    """Merges trees that have the same name and target, as when a Build ran on two GPU products of one architecture."""
    first = trees[0]
    if len(trees) == 1:
        return first
    if can_merge(trees):
        return await merged(repository, trees, environment.scratch)
    if first.tree.kind == "opaque":
        print(f"two workload images built {first.tree.name} for {first.target}, so only the first target's is kept")
        return first
    raise SameTarget(f"two targets compiled different {first.tree.name} caches for {first.target}: keep one of them")


def _layout(environment: Environment) -> Repository:
    return environment.registries.open(Reference("", str(environment.scratch / "image")))
