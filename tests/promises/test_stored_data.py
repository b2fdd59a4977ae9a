"""All that a release stored still opens. The samples were written by their own version, and are never edited."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from harness.fakes import vllm_caches
from harness.servers.daemons import CRDS, Agent
from harness.servers.hub_store import checked_layer, opened_store
from harness.workloads import tkm, tkm_json
from tkm import api
from tkm._common.errors import TkmError
from tkm.agent.learning.spool import Spool
from tkm.agent.store.store import TreeStore
from tkm.agent.volumes.files import VolumeFiles
from tkm.api.hub import Upload
from tkm.hub.compaction import Bounds, plan
from tkm.oci.manifests import digest_of
from tkm.testing._process import free_port

V1 = Path(__file__).with_name("v1")
V2 = Path(__file__).with_name("v2")


def test_an_image_of_version_1_verifies_and_opens_whole(tmp_path):
    gpu = "cuda:90:NVIDIA H100 80GB HBM3"
    trees = tkm_json("pull", f"oci:{V1}/image:v1", tmp_path, "--gpu", gpu, "--key", V1 / "cosign.pub")["trees"]

    assert {tree["name"]: (tree["kind"], tree["builtFor"]) for tree in trees} == {
        "extra": ("opaque", "example.com/app:v1"),
        **{name: (name, "example.com/app:v1") for name in ("triton", "inductor", "vllm")},
    }
    assert sum(path.is_file() for path in tmp_path.rglob("*")) == sum(tree["files"] for tree in trees) == 10
    assert [path.is_relative_to(tmp_path) and path.exists() for path in vllm_caches.paths_named_in(tmp_path)] == [
        True
    ] * 4
    assert (tmp_path / "extra/a.o").stat().st_mtime_ns == 1_700_000_000_123_456_789


def test_an_image_of_version_2_opens_with_its_changes_applied(tmp_path):
    tkm("pull", f"oci:{V2}/image:v2", tmp_path)
    files = {str(path.relative_to(tmp_path)): path.read_text() for path in tmp_path.rglob("*") if path.is_file()}
    assert files == {"kept": "kept\n" * 100, "changed": "new\n", "added/file": "added\n"}


def test_an_image_of_a_later_version_is_refused_with_the_way_out(tmp_path):
    later = json.dumps({"schemaVersion": 2, "manifests": [], "annotations": {"io.tkm.format": "99"}}).encode()
    shutil.copytree(V1 / "image", tmp_path, dirs_exist_ok=True)
    (tmp_path / "blobs" / digest_of(later).replace(":", "/")).write_bytes(later)
    assert (
        "format 99, and this release reads up to"
        in tkm("inspect", f"oci:{tmp_path}@{digest_of(later)}", status=1).stderr
    )


@pytest.fixture
def store(home):
    (home / "store").mkdir()
    subprocess.run(["tar", "-xpf", V1 / "store.tar.gz", "-C", home / "store"], check=True)
    return home / "store"


async def test_a_store_of_version_1_serves_with_no_registry_and_no_api_server(home, store):
    (volume,) = VolumeFiles(store).load()
    assert (volume.pod_name, volume.state, volume.tree) == ("pod", "Warm", "triton")
    cluster = {"name": "c", "cluster": {"server": f"https://127.0.0.1:{free_port()}"}}
    context = {"name": "c", "context": {"cluster": "c"}}
    (home / "kubeconfig").write_text(json.dumps({"current-context": "c", "clusters": [cluster], "contexts": [context]}))

    with Agent(home, home / "kubeconfig", "node", "cuda:90") as agent:
        given = await agent.volume("kernels", tree="triton", required="true").publish()

        assert [
            path.is_relative_to(given.path) and path.exists() for path in vllm_caches.paths_named_in(given.path)
        ] == [True] * 2


def test_a_store_of_a_later_version_is_left_as_it_is(store):
    (store / "format").write_text("99\n")
    before = sorted(store.rglob("*"))
    with pytest.raises(TkmError, match="run a newer agent"), TreeStore(store).opened():
        pass
    assert sorted(store.rglob("*")) == before


@pytest.mark.parametrize("sample", [V1 / "hub.tar.gz", V2 / "hub.tar.gz"], ids=["version 1", "version 2"])
async def test_a_hubs_store_opens_whole_can_be_listed_and_pulled_and_its_entries_go_to_no_pod(tmp_path, sample):
    subprocess.run(["tar", "-xpf", sample, "-C", tmp_path], check=True)

    store = await opened_store(tmp_path)

    # The looser rules of version 1 did not record who an entry is for.
    assert [record.segment.scope for record in store.stored] == [None, None]
    assert plan(store.records, store.usage, Bounds(frozenset(), 1 << 30, 0)) == []
    (workload,) = tkm_json("inspect", f"oci:{tmp_path}/image")["workloads"]
    assert (workload["id"], workload["pod"], workload["trees"]) == ("unknown", "teacher", ["triton", "vllm"])
    tkm("pull", f"oci:{tmp_path}/image", out := tmp_path / "pulled", "--gpu=cuda:90")
    assert (len(list(out.glob("triton/*/*.cubin"))), len(list(out.glob("vllm/*/*/rank_*")))) == (1, 1)


async def test_a_spool_of_version_1_opens_whole_and_a_hub_accepts_its_entries(tmp_path, monkeypatch):
    (directory := tmp_path / "spool").mkdir()
    subprocess.run(["tar", "-xpf", V1 / "spool.tar.gz", "-C", directory], check=True)
    written = [json.loads(each.read_text()) for each in directory.glob("batches/*/batch.json")]
    monkeypatch.setattr("tkm.agent.learning.spool.boot_id", lambda: written[0]["bootId"])

    (spool := Spool(directory)).load()

    assert len(spool.batches) == len(written)
    assert [partition.tree for partition in spool.holdings.trees.values()] == ["vllm"]
    store = await opened_store(tmp_path)
    for name, batch in spool.batches.items():
        upload = Upload(epoch=0, partition=batch.partition, origins=batch.origins, size=batch.size)
        layer = await checked_layer(store, batch.partition, spool.files_of(name), batch.origins)
        assert await store.add(upload, *layer, (), "node") == 1


def holds_all_of(whole, part):
    if isinstance(part, dict):
        return all(holds_all_of(whole.get(key, {}), value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds_all_of, whole, part))
    return whole == part


@pytest.mark.parametrize(
    "stored", list(yaml.safe_load_all((V1 / "resources.yaml").read_text())), ids=lambda each: each["kind"]
)
async def test_a_resource_of_version_1_is_stored_and_read_whole(control_plane, client, stored):
    control_plane.install_crds(CRDS)
    kind = getattr(api, stored["kind"])
    metadata = stored["metadata"]
    path = kind.resource_type.collection_path(metadata.get("namespace"))
    created = await client.request("POST", f"{path}?fieldValidation=Strict", stored)
    try:
        if "status" in stored and "status" not in created:
            await client.request("PUT", f"{path}/{metadata['name']}/status", created | {"status": stored["status"]})
        read = await client.get(kind, metadata["name"], namespace=metadata.get("namespace"))
        assert holds_all_of(read.to_json(), stored)
    finally:
        await client.request("DELETE", f"{path}/{metadata['name']}")
