"""Tags that keep an image, on registries that delete by tag, only by digest, or not at all."""

import pytest

from harness.faults.proxy import reply
from harness.servers.opaque import push_files
from harness.servers.private_registry import PASSWORD, USER
from harness.servers.registry import crane
from tkm.oci.client import Registries
from tkm.oci.credentials import Credential
from tkm.oci.keep_tags import KeepTags
from tkm.oci.manifest_cache import ManifestCache
from tkm.oci.manifests import CONFIG, MANIFEST, Descriptor, Manifest, digest_of
from tkm.oci.network import NetworkOptions
from tkm.oci.reference import parse_reference


async def add_and_remove(repository):
    """Three tags of two owners name the image at v1. Then one of them is removed."""
    await repository.put_blob(config := Descriptor.of(CONFIG, b"{}"), b"{}")
    await repository.put_manifest(image := Manifest(media_type=MANIFEST, config=config, layers=()).encode(), "v1")
    mine, theirs = (KeepTags(repository, "test", owner) for owner in ("me", "them"))
    for tags, name in ((mine, "kept"), (mine, "removed"), (theirs, "theirs")):
        await tags.add(name, image.digest)
    problems = await mine.remove_all_but(["kept"])
    names_image = {tag: (await repository.manifest(tag)) == image for tag in await repository.tags()}
    return {tag.rpartition("-")[2]: answer for tag, answer in names_image.items()}, problems


OTHERS = {"v1": True, "kept": True, "theirs": True}


async def test_a_registry_that_deletes_tags(image):
    async with Registries() as registries:
        assert await add_and_remove(registries.open(parse_reference(image))) == (OTHERS, [])


@pytest.mark.parametrize("private", ["token"], indirect=True)
async def test_a_registry_that_deletes_only_digests_and_wants_a_scope_for_it(private, repository):
    async with Registries(NetworkOptions((private.ca_file,))) as registries:
        opened = registries.open(parse_reference(f"{private.host}/{repository}"), Credential(USER, PASSWORD))
        assert await add_and_remove(opened) == (OTHERS, [])


@pytest.mark.parametrize("status", [403, 405])
async def test_where_nothing_can_be_deleted_the_tag_lets_go_of_the_image(registry_proxy, repository, status):
    registry_proxy.inject(reply(status), lambda exchange: exchange.method == "DELETE", times=None)
    async with Registries() as registries:
        tags, (problem,) = await add_and_remove(
            registries.open(parse_reference(f"{registry_proxy.address}/{repository}"))
        )
    assert tags == OTHERS | {"removed": False}
    assert "-removed is no longer needed, and could not be removed" in problem


async def test_tags_are_listed_from_every_page(image, registry_proxy, repository):
    await push_files(image, {"a": b""})
    registry_proxy.inject(reply(200, '{"tags": ["first"]}', Link='<list?last=first>; rel="next"'))
    async with Registries() as registries:
        tags = await registries.open(parse_reference(f"{registry_proxy.address}/{repository}")).tags()
    assert tags == ["first", *crane("ls", image.removesuffix(":v1")).split()]


def test_the_manifest_cache_is_bounded_and_keeps_repositories_apart():
    cache = ManifestCache(capacity=8)
    for content in (b"used", b"idle", b"used", b"last"):
        cache.add("a", content)
    assert [cache.get("a", digest_of(each)) for each in (b"used", b"idle", b"last")] == [b"used", None, b"last"]
    assert cache.get("b", digest_of(b"used")) is None
