"""`tkm push`"""

import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tkm.caches.discovery import check_directory, own_headers, searched_places, sources_in, usual_sources
from tkm.caches.kind import BadCache
from tkm.caches.kinds import RESERVED_NAMES, CacheTable
from tkm.caches.known import HEADERS
from tkm.caches.local import Source, read_trees
from tkm.caches.targets import parse_target
from tkm.cli import output
from tkm.cli.inspect import show_image
from tkm.cli.keys import private_key
from tkm.cli.session import BadUsage, Session, check_order
from tkm.images import native
from tkm.images.append import Append, tagged_image
from tkm.images.contents import bound_path, members_of, summarise
from tkm.images.delta import Base
from tkm.images.describe import describe, image_manifests
from tkm.images.fetch import Fetcher
from tkm.images.mcv_write import push_mcv
from tkm.images.model import TREE_NAME, VARIABLE_NAME, Image
from tkm.images.push import Packing, push_index, push_trees, replaces, trees_in
from tkm.oci.errors import AccessDenied, BadImage, ImageNotFound, RegistryRefused
from tkm.oci.manifests import RawManifest
from tkm.oci.reference import parse_reference
from tkm.oci.repository import Repository
from tkm.oci.signing.formats import find_signatures
from tkm.oci.signing.keys import PrivateKey
from tkm.oci.signing.sign import sign
from tkm.oci.signing.verify import NotTrusted, verify
from tkm.pods.mount_rules import warnings_about


async def run(
    session: Session,
    ref: str,
    directories: Sequence[Path],
    opaque: Sequence[str],
    target: str | None,
    strip: bool,
    record_times: bool,
    append: bool,
    base: str | None,
    built_for: str | None,
    format: str,
    key: str | None,
) -> None:
    if format == "mcv" and (append or base or built_for):
        raise BadUsage("mcv's format does not support --append, --base or --for: leave them out, or use TKM's format")
    if directories:
        check_order(ref, directories[-1])
    repository = await session.open(ref, to_push=True)
    reference = repository.reference
    if reference.digest:
        raise BadUsage(f"cannot push to a digest: name a tag, as in {reference.name}:v1")
    built_for = built_for and str(parse_reference(built_for))
    signer = private_key(key) if key is not None else None
    warnings: list[str] = []
    table = session.cache_table()
    declared = [opaque_source(text, table) for text in opaque]
    sources = _sources(table, directories, declared, format, warnings)
    try:
        trees = read_trees(sources, warnings, parse_target(target) if target else None)
    finally:
        output.warn(warnings)
    bound = (summarise(tree) for tree in trees if tree.source not in declared and bound_path(tree))
    output.warn(dict.fromkeys(f"in pods, {each}" for tree in bound for each in warnings_about(tree, table)))

    def total() -> int:
        return sum(member.size for tree in trees for member in members_of(tree, "", strip))

    async def sign_if_asked(root: RawManifest) -> None:
        if signer:
            await sign(repository, root, signer)  # This comes first, so the tag never points at an unsigned image.

    notes: list[str] = []
    await repository.check_push()  # Packing can take minutes, so a wrong address or login must fail before it.
    earlier = await _base(session, base, repository, signer) if base is not None else None
    with output.progress("Pushing", total) as progress:
        packing = Packing(
            strip=strip,
            built_for=built_for,
            progress=progress,
            record_times=record_times,
            base=earlier,
            note=lambda note: output.note([note]),
        )
        if format == "mcv":
            root, variants = await push_mcv(repository, trees, packing)
        elif append:
            appending = Append(repository, partial(_check_signed, repository, signer, notes), sign_if_asked, notes)
            root = await appending.add(await push_trees(repository, trees, packing))
        else:
            root = await push_index(repository, await push_trees(repository, trees, packing))
    image = Image(root.digest, tuple(variants)) if format == "mcv" else await describe(Fetcher(repository), root)
    if not append:
        await sign_if_asked(root)
        notes += await _losses(repository, image)
        await repository.put_manifest(root, reference.version)
    output.warn(dict.fromkeys(notes))
    show_image(session, reference, image)


async def _base(session: Session, ref: str, destination: Repository, signer: PrivateKey | None) -> Base | None:
    """A base that does not exist is no error, so that a pipeline's first run is the same command as its others."""
    try:
        repository = await session.open(ref)
        root = await repository.manifest()
    except ImageNotFound:
        output.warn([f"the base {ref} does not exist, so every tree is packed whole"])
        return None
    base = Base(repository, await trees_in(repository, root))
    if any(each.listing for each in base.trees) and not await _is_believed(repository, root, destination, signer):
        output.note([f"downloading {ref} to compare it: to avoid that, name it by its digest, or sign it with --key"])
        return base.without_listings()
    return base


async def _is_believed(base: Repository, root: RawManifest, destination: Repository, signer: PrivateKey | None) -> bool:
    """Without a signature, anyone who may write to the destination could put any file there anyway."""
    if base.reference.digest:
        return True
    if signer is None:
        return base.reference.name == destination.reference.name
    try:
        await verify(base, root.digest, [[signer.public]])
    except NotTrusted:
        return False
    return True


async def _losses(repository: Repository, new: Image) -> list[str]:
    """Names what the tag has now and `new` lacks. A credential that may only push cannot find that out."""
    try:
        if (root := await tagged_image(repository)) is None:
            return []
        manifests = filter(native.is_native, await image_manifests(repository, root))
        old = [variant for manifest in manifests for variant in native.variants_of(manifest)]
    except (AccessDenied, BadImage, RegistryRefused):
        return []
    gone = (each for each in old if not any(replaces(variant, each) for variant in new.variants))
    if not (lost := ", ".join(f"{each.tree.name} for {each.target}" for each in gone)):
        return []
    earlier = repository.reference.at(root.digest)
    return [
        f"{repository.reference} no longer has {lost}, which --append would have kept. The earlier image is {earlier}"
    ]


async def _check_signed(
    repository: Repository, signer: PrivateKey | None, notes: list[str], existing: RawManifest
) -> None:
    """The new signature will cover the existing trees too, so they must already be signed with the same key."""
    if signer:
        try:
            await verify(repository, existing.digest, [[signer.public]])
        except NotTrusted as error:
            advice = "if you trust the existing image, run `tkm sign` on it first"
            raise NotTrusted(
                error.reason, f"will not sign trees that this key has not signed before; {advice}. {error}"
            ) from None
    elif (await find_signatures(repository, existing.digest)).signatures:
        notes.append(f"{repository.reference} was signed, and the result is not: sign it again")


def _sources(
    table: CacheTable, directories: Sequence[Path], declared: Sequence[Source], format: str, warnings: list[str]
) -> list[Source]:
    distinct = {directory.resolve(): directory for directory in directories}.values()
    sources = [source for directory in distinct for source in sources_in(directory, table)]
    if not directories:
        declared_names = {part for source in declared for part in (source.name, source.env)}
        sources = [
            source
            for source in usual_sources(table, warnings)
            if source.name in RESERVED_NAMES or declared_names.isdisjoint((source.name, source.env))
        ]
        output.note(f"found the {source.name} cache in {_directory_of(source)}" for source in sources)
    elif format == "tkm":
        _note_omitted_headers(table, sources)
    if format == "mcv":
        unsupported = [source for source in sources if source.may_be_empty and source.name not in RESERVED_NAMES]
        warnings += [
            f"skipped {_directory_of(source)}: mcv's format does not support this cache" for source in unsupported
        ]
        sources = [source for source in sources if source not in unsupported]
    if not (sources := [*sources, *declared]):
        raise BadCache(
            f"there is no cache in {', '.join(searched_places(table))}, or where any other known compiler keeps one: "
            "run the workload first, or name its cache directory"
        )
    names = {source.env: source.name for source in sources}
    if conflict := next((source for source in sources if names[source.env] != source.name), None):
        raise BadUsage(
            f"{conflict.env} cannot point at both {conflict.name} and {names[conflict.env]}: "
            "give each tree its own variable"
        )
    return sources


def _directory_of(source: Source) -> Path:
    return source.root / next(iter(source.kind.subdirectories(source.root)), "")


def _note_omitted_headers(table: CacheTable, sources: Sequence[Source]) -> None:
    compiles_cpp = any(
        any(source.root.glob("**/*.main.so")) for source in sources if source.name in ("inductor", "vllm")
    )
    if compiles_cpp and all(source.name != HEADERS for source in sources):
        output.note(
            f"Inductor's precompiled headers in {_directory_of(headers)} are not pushed, so each pod will build its "
            "own: to include them, run `tkm push` without a directory"
            for headers in own_headers(table)
        )


def opaque_source(text: str, table: CacheTable) -> Source:
    match = re.fullmatch(rf"(?P<name>{TREE_NAME}):(?P<env>{VARIABLE_NAME})=(?P<directory>.+)", text)
    if match is None or match["name"] in RESERVED_NAMES:
        raise BadUsage(
            f"--opaque {text} is not NAME:VAR=DIR, as in flashinfer:FLASHINFER_WORKSPACE_BASE=/opt/fi. "
            f"NAME must be in lower case, and cannot be any of {', '.join(RESERVED_NAMES)}"
        )
    check_directory(directory := Path(os.path.expanduser(match["directory"])))
    return Source(match["name"], table.kind_of_opaque(match["name"], match["env"]), match["env"], directory)
