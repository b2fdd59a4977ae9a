"""`tkm push`"""

import re
from collections.abc import Sequence
from pathlib import Path

from tkm.caches.kind import BadCache
from tkm.caches.kinds import KINDS
from tkm.caches.local import Source, check_directory, read_trees, sources_in, usual_directories, usual_sources
from tkm.caches.targets import parse_target
from tkm.cli import output
from tkm.cli.inspect import show_image
from tkm.cli.keys import private_key
from tkm.cli.session import BadUsage, Session, check_order
from tkm.images.contents import members_of
from tkm.images.describe import describe
from tkm.images.fetch import Fetcher
from tkm.images.mcv_write import push_mcv
from tkm.images.model import TREE_NAME, VARIABLE_NAME, Image
from tkm.images.native import PackedTree
from tkm.images.push import Packing, appended, push_index, push_trees, trees_in
from tkm.oci.errors import ImageNotFound
from tkm.oci.reference import parse_reference
from tkm.oci.repository import Repository
from tkm.oci.signing.formats import find_signatures
from tkm.oci.signing.keys import PrivateKey
from tkm.oci.signing.sign import sign
from tkm.oci.signing.verify import NotTrusted, verify


async def run(
    session: Session,
    ref: str,
    directories: Sequence[Path],
    opaque: Sequence[str],
    target: str | None,
    strip: bool,
    append: bool,
    built_for: str | None,
    format: str,
    key: str | None,
) -> None:
    if format == "mcv" and (append or built_for):
        raise BadUsage("mcv's format has no room for --append or --for: leave them out, or use TKM's format")
    if directories:
        check_order(ref, directories[-1])
    repository = await session.open(ref)
    reference = repository.reference
    if reference.digest:
        raise BadUsage(f"cannot push to a digest: name a tag, as in {reference.name}:v1")
    built_for = built_for and str(parse_reference(built_for))
    signer = private_key(key) if key is not None else None
    warnings: list[str] = []
    trees = read_trees(_sources(directories, opaque), warnings, parse_target(target) if target else None)
    output.warn(warnings)

    def total() -> int:
        return sum(member.size for tree in trees for member in members_of(tree, "", strip))

    with output.progress("Pushing", total) as progress:
        packing = Packing(strip, built_for, progress)
        if format == "mcv":
            root, variants = await push_mcv(repository, trees, packing)
        else:
            packed = await push_trees(repository, trees, packing)
            # Read as late as can be, since a registry has no way to refuse the later of two racing writers.
            earlier = await _trees_to_keep(repository, signer) if append else []
            root = await push_index(repository, appended(earlier, packed))
            variants = list((await describe(Fetcher(repository), root)).variants)
    if signer:
        await sign(repository, root, signer)  # first, so that the tag never points at an unsigned image
    await repository.put_manifest(root, reference.version)
    show_image(session, reference, Image(root.digest, tuple(variants)))


async def _trees_to_keep(repository: Repository, signer: PrivateKey | None) -> list[PackedTree]:
    """Signing the result vouches for these too, so they must bear that key's signature already."""
    try:
        root = await repository.manifest()
    except ImageNotFound:
        return []
    trees = await trees_in(repository, root)
    if signer:
        try:
            await verify(repository, root.digest, [[signer.public]])
        except NotTrusted as error:
            advice = "if you trust all that it holds, run `tkm sign` on it first"
            raise NotTrusted(error.reason, f"will not sign what this key has not signed; {advice}. {error}") from None
    elif (await find_signatures(repository, root.digest)).signatures:
        output.warn([f"{repository.reference} was signed, and the result is not: sign it again"])
    return trees


def _sources(directories: Sequence[Path], opaque: Sequence[str]) -> list[Source]:
    distinct = {directory.resolve(): directory for directory in directories}.values()
    sources = [source for directory in distinct for source in sources_in(directory)]
    if not directories:
        sources = usual_sources()
        output.note(f"found a {source.name} cache in {source.root}" for source in sources)
    if not (sources := [*sources, *map(opaque_source, opaque)]):
        places = ", ".join(map(str, usual_directories().values()))
        raise BadCache(f"there is no cache in {places}: run the workload first, or name its cache directory")
    names = {source.env: source.name for source in sources}
    if twice := next((source for source in sources if names[source.env] != source.name), None):
        raise BadUsage(f"{twice.env} cannot point at both {twice.name} and {names[twice.env]}: give each its own")
    return sources


def opaque_source(text: str) -> Source:
    match = re.fullmatch(rf"(?P<name>{TREE_NAME}):(?P<env>{VARIABLE_NAME})=(?P<directory>.+)", text)
    if match is None or match["name"] in KINDS:
        raise BadUsage(
            f"--opaque {text} is not NAME:VAR=DIR, as in flashinfer:FLASHINFER_WORKSPACE_BASE=/opt/fi. "
            f"NAME is in lower case, and none of {', '.join(KINDS)}"
        )
    check_directory(directory := Path(match["directory"]).expanduser())
    return Source(match["name"], KINDS["opaque"], match["env"], directory)
