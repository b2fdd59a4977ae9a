import ast
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import vllm_caches
from tkm.caches import evidence
from tkm.caches.kind import BadCache
from tkm.caches.local import NoTarget, read_trees, sources_in
from tkm.caches.relocate import relocated_files
from tkm.caches.targets import Target, parse_target
from tkm.caches.vllm import Vllm

H100 = Target("cuda", "90", 32, "NVIDIA H100 80GB HBM3")
H200 = Target("cuda", "90", 32, "NVIDIA H200")


def trees_in(root, declared=None, warnings=None):
    return read_trees(sources_in(root), [] if warnings is None else warnings, declared and parse_target(declared))


def test_products_of_one_architecture_are_split_and_share_what_is_for_all(tmp_path):
    vllm_caches.standalone(tmp_path, "aaaaaaaaaa")
    vllm_caches.standalone(tmp_path, "bbbbbbbbbb", product="NVIDIA H200")
    for directory in ("modelinfos", "dummy_cache"):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "model.json").write_text("{}")

    trees = {tree.target: tree.files() for tree in trees_in(tmp_path)}

    assert {target: {path.split("/")[1] for path in files} for target, files in trees.items()} == {
        H100: {"aaaaaaaaaa", "model.json"},
        H200: {"bbbbbbbbbb", "model.json"},
    }
    assert not [path for path in trees[H100] if "dummy" in path]


def test_an_aot_cache_keeps_its_sibling_and_relocates_its_nested_triton(tmp_path, triton_cache):
    root = tmp_path / "vllm"
    hashed = vllm_caches.aot(root, vllm_caches.compiled_for())
    triton_cache(into=hashed / "inductor_cache/triton/0")
    (sibling := root / "torch_compile_cache/0123456789/rank_0_0").mkdir(parents=True)
    (sibling / "computation_graph.py").write_text("pass")

    (tree,) = trees_in(root)

    assert tree.target == H100
    assert "torch_compile_cache/0123456789/rank_0_0/computation_graph.py" in tree.files(strip=True)
    assert [path for path in tree.files() if path.endswith(".ttir")]
    assert not [path for path in tree.files(strip=True) if path.endswith(".ttir")]
    groups = dict(relocated_files(Vllm(), root, "/there"))
    assert len(groups) == 2
    for content in groups.values():
        for path in json.loads(content)["child_paths"].values():
            assert (root / path.removeprefix("/there/")).is_file()


def test_a_cache_that_names_no_target_needs_one_declared(tmp_path):
    vllm_caches.aot(tmp_path, b"\x80\x04 a pickle")
    with pytest.raises(NoTarget, match="--target"):
        trees_in(tmp_path)
    assert [tree.target for tree in trees_in(tmp_path, "cuda:90:NVIDIA H200")] == [H200]


def test_the_content_wins_over_a_declared_target(tmp_path):
    vllm_caches.standalone(tmp_path)
    warnings = []
    assert [tree.target for tree in trees_in(tmp_path, "cuda:75", warnings)] == [H100]
    assert "--target cuda:75 is ignored" in warnings[0]


@pytest.mark.parametrize(
    "damage", [lambda whole: whole[:-1], lambda whole: whole[:9] + b"!" + whole[10:], lambda _: b""]
)
def test_a_damaged_artifact_is_refused_by_name(tmp_path, damage):
    artifact = vllm_caches.standalone(tmp_path) / "artifact_compile_range_1_2048_subgraph_1"
    artifact.write_bytes(damage(artifact.read_bytes()))
    with pytest.raises(BadCache, match="subgraph_1 fails its checksum"):
        trees_in(tmp_path)


def test_the_index_is_relocated_without_what_is_absent(tmp_path):
    rank = vllm_caches.standalone(tmp_path)
    (rank / "artifact_compile_range_1_2048_subgraph_0").unlink()
    warnings = []
    trees_in(tmp_path, warnings=warnings)
    assert "subgraph_0, which is not there" in warnings[0]

    moved = dict(relocated_files(Vllm(), tmp_path, "/it's there"))

    index = ast.literal_eval(moved[f"{rank.relative_to(tmp_path)}/vllm_compile_cache.py"].decode())
    name = "artifact_compile_range_1_2048_subgraph_1"
    assert index == {((1, 2048), 1, "inductor_standalone"): (name, f"/it's there/{rank.relative_to(tmp_path)}/{name}")}


def test_secrets_are_removed_and_other_factors_stay():
    secrets = {
        "VLLM_API_KEY": "sk-1",
        "HF_TOKEN": "hf_1",
        "S3_SECRET_ACCESS_KEY": "s3",
        "S3_ACCESS_KEY_ID": "id",
        "API_KEYS": "1",
    }
    others = {"VLLM_MAX_TOKENS_PER_EXPERT": "5", "VLLM_STREAM_TOKEN_THRESHOLD": 256, "OTHER_API_KEY": None}
    content = json.dumps({"env": secrets | others | {"S3_ENDPOINT_URL": "https://me:p@/w@s3/x?sig=1"}}).encode()

    env = json.loads(Vllm().rewrite("a/cache_key_factors.json", content, "/", ()))["env"]

    assert env == dict.fromkeys(secrets, "<redacted>") | others | {
        "S3_ENDPOINT_URL": "https://<redacted>@s3/x?<redacted>"
    }
    assert Vllm().rewrite("a/cache_key_factors.json", content[:-1], "/", ()) == b"{}"


literals = st.recursive(
    st.none() | st.integers() | st.text() | st.text("/.a").map("/old/torch_compile_cache/h/".__add__),
    lambda inner: st.tuples(inner, inner) | st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
)


@given(st.binary() | literals.map(lambda value: repr({0: value}).encode()))
def test_any_index_is_rewritten_to_a_literal_whose_paths_stay_in_the_volume(content):
    moved = Vllm().rewrite("torch_compile_cache/h/rank_0_0/vllm_compile_cache.py", content, "/new", ()).decode()
    assert isinstance(ast.literal_eval(moved), dict)
    assert not [part for part in moved.split("'") if part.startswith("/new/") and ".." in part.split("/")]


@pytest.mark.parametrize("offset", range(-140, 1, 20))
def test_evidence_is_found_across_the_chunks_it_is_read_in(tmp_path, offset):
    (tmp_path / "pickle").write_bytes(bytes((1 << 20) + offset) + vllm_caches.compiled_for())
    found = evidence.Evidence()
    found.read(tmp_path / "pickle")
    assert (found.targets(), found.version, found.cuda_major) == ([H100], "triton 3.5.1", 12)
