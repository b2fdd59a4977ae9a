import ast
import json
import pickle
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.fakes import vllm_caches
from tkm.caches import evidence
from tkm.caches.discovery import sources_in
from tkm.caches.factors import flat_factors
from tkm.caches.kinds import KINDS, CacheTable
from tkm.caches.learnable import Layout
from tkm.caches.local import NoTarget, read_trees
from tkm.caches.relocate import relocated_files
from tkm.caches.targets import Target, cpu_target, host_cpu, parse_target
from tkm.caches.vllm import Vllm
from tkm.images.contents import bound_path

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
    triton_cache(into=vllm_caches.aot(root) / "inductor_cache/triton/0")

    (tree,) = trees_in(root)

    assert tree.target == H100
    assert "torch_compile_cache/aaaaaaaaaa/rank_0_0/backbone/computation_graph.py" in tree.files(strip=True)
    assert [path for path in tree.files() if path.endswith(".ttir")]
    assert not [path for path in tree.files(strip=True) if path.endswith(".ttir")]
    groups = dict(relocated_files(Vllm(), root, "/there"))
    assert len(groups) == 2
    for content in groups.values():
        for path in json.loads(content)["child_paths"].values():
            assert (root / path.removeprefix("/there/")).is_file()


def test_aot_models_of_two_products_in_one_root_each_go_with_their_own_factors(tmp_path):
    for letter, target in {"a": H100, "b": H200}.items():
        vllm_caches.aot(tmp_path, letter, product=target.product, gpu_name=target.product)
    trees = {tree.target: {path.split("/rank_")[0][-1] for path in tree.files()} for tree in trees_in(tmp_path)}
    assert trees == {H100: {"a"}, H200: {"b"}}


def test_a_product_that_is_named_without_an_architecture_narrows_the_declared_one(tmp_path):
    vllm_caches.aot(tmp_path, arch=None)
    assert [tree.target for tree in trees_in(tmp_path, "cuda:90")] == [H100]


def test_a_start_on_the_cpu_is_for_the_cpu_of_its_libraries(tmp_path, inductor_cache):
    shutil.move(inductor_cache, vllm_caches.aot(tmp_path / "vllm", arch=None, product=None) / "inductor_cache")
    (tree,) = trees_in(tmp_path / "vllm")
    assert tree.target == cpu_target(host_cpu())
    assert [path for path in tree.files() if path.endswith("rank_0_0/model")]


def test_all_of_the_root_is_kept_but_what_is_known_to_be_of_no_use(tmp_path):
    vllm_caches.aot(tmp_path)
    kept = [
        "flashinfer_autotune_cache/0.7.8/90a/x/a.json",
        "rocm_segmented_attention/a.json",
        "startup_plan/a.json",
        "new/a.json",
    ]
    for path in (*kept, "gpu_p2p_access_cache_for_0,1.json", "assets/cat.json"):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text("{}")
    warnings = []

    (tree,) = trees_in(tmp_path, warnings=warnings)

    assert [path for path in tree.files() if not path.startswith("torch_compile_cache")] == sorted(kept)
    assert sorted(warning.partition(": ")[0] for warning in warnings) == [
        f"skipped {tmp_path}/assets",
        f"skipped {tmp_path}/gpu_p2p_access_cache_for_0,1.json",
    ]


@pytest.mark.parametrize(
    ("path", "is_delivered"),
    [
        ("0.6.4/90a/hash/autotune_configs.json", False),
        ("0.7.6/90a/hash/autotune_configs.json", False),
        ("0.7.6.post1/90a/hash/autotune_configs.json", True),
        ("0.7.6/90a/hash/autotune_configs_dp0_rank1.json", True),
        ("0.7.8/90a/hash/pcie_ipc_allreduce.json", False),
    ],
)
def test_flashinfers_tuning_is_delivered_only_where_every_rank_will_hit(tmp_path, path, is_delivered):
    vllm_caches.aot(tmp_path)
    (file := tmp_path / (path := f"flashinfer_autotune_cache/{path}")).parent.mkdir(parents=True)
    file.write_text('{"key": 1}')
    warnings, row = [], CacheTable()["vllm"]

    (tree,) = trees_in(tmp_path, warnings=warnings)

    assert (path in tree.files(), not warnings) == (is_delivered, is_delivered)
    in_earlier_image = dict(relocated_files(KINDS["vllm"], tmp_path, "/elsewhere"))
    assert in_earlier_image.get(path) == (None if is_delivered else b"{}")
    assert (Layout(row, has_ranks=True).why_left_out(path) is None) is is_delivered
    assert Layout(row, has_ranks=False).why_left_out(path) is None


def test_a_root_that_triton_is_pointed_into_is_not_taken_for_sglangs(tmp_path, triton_cache):
    vllm_caches.aot(root := tmp_path / "root")
    vllm_caches.deep_gemm(root / "deep_gemm", next(triton_cache(into=root / "triton").rglob("*.cubin")).read_bytes())
    (root / ".hidden").mkdir()
    warnings = []
    assert [tree.source.name for tree in trees_in(root, warnings=warnings)] == ["vllm"]
    assert [f"skipped {root}/.hidden: " in warning for warning in warnings] == [True]


def test_a_root_with_only_deep_gemm_is_a_cache_for_the_gpu_of_its_cubins(tmp_path, triton_cache):
    vllm_caches.deep_gemm(tmp_path / "vllm/deep_gemm", next(triton_cache().rglob("*.cubin")).read_bytes())
    (tree,) = trees_in(tmp_path / "vllm")
    assert (tree.source.name, tree.target) == ("vllm", H100.architecture)
    assert [path.rpartition("/")[2] for path in tree.files()] == [".committed", "kernel.cu", "kernel.cubin"]


def test_a_cache_that_names_no_target_needs_one_declared(tmp_path):
    vllm_caches.aot(tmp_path, arch=None, product=None)
    with pytest.raises(NoTarget, match="--target"):
        trees_in(tmp_path)
    assert [tree.target for tree in trees_in(tmp_path, "cuda:90:NVIDIA H200")] == [H200]


def test_the_content_wins_over_a_declared_target(tmp_path):
    vllm_caches.standalone(tmp_path)
    warnings = []
    assert [tree.target for tree in trees_in(tmp_path, "cuda:75", warnings)] == [H100]
    assert "--target cuda:75 is ignored" in warnings[0]


@pytest.mark.parametrize(
    "damage", [lambda whole: whole[:-1], lambda whole: whole[:40].ljust(len(whole), b"\0"), lambda _: b""]
)
@pytest.mark.parametrize("name", ["artifact_*_1", "model", "cache_key_factors.json"])
def test_a_damaged_part_is_named_and_left_out(tmp_path, name, damage):
    vllm_caches.standalone(tmp_path)
    vllm_caches.aot(tmp_path)
    (whole,) = trees_in(tmp_path)
    part = next(tmp_path.rglob(name))
    part.write_bytes(damage(part.read_bytes()))
    warnings = []

    (tree,) = trees_in(tmp_path, warnings=warnings)

    assert set(whole.files()) - set(tree.files()) == {str(part.relative_to(tmp_path))}
    assert [f"skipped {part}: " in warning for warning in warnings] == [True]


def test_the_index_is_relocated_without_what_is_absent(tmp_path):
    rank = vllm_caches.standalone(tmp_path)
    (rank / "artifact_compile_range_1_2048_subgraph_0").unlink()
    warnings = []
    trees_in(tmp_path, warnings=warnings)
    assert "subgraph_0, which is not there" in warnings[0]

    moved = dict(relocated_files(Vllm(), tmp_path, "/it's there"))

    index = ast.literal_eval(moved[f"{rank.relative_to(tmp_path)}/vllm_compile_cache.py"].decode())
    name = "artifact_compile_range_1_2048_subgraph_1"
    handle = name, f"/it's there/{rank.relative_to(tmp_path)}/{name}"
    assert index == {((1, 2048), 1, "inductor_standalone"): {"cache_key": "a1", "graph_handle": handle}}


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
    nested = json.dumps({"config": {"load": [["extra", [["hf_token", "hf_1"], ["threads", "8"]]]]}}).encode()
    assert flat_factors(nested) == {"config.load.extra.hf_token": "<redacted>", "config.load.extra.threads": "8"}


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


@pytest.mark.parametrize(
    ("directory", "bound_to"),
    [("/root/.cache/vllm/torch_compile_cache/x/inductor_cache", "/root/.cache/vllm"), ("", None)],
)
def test_a_tree_is_bound_to_the_root_that_its_autotuners_name(tmp_path, directory, bound_to):
    vllm_caches.aot(tmp_path)
    (graph := next(tmp_path.rglob("rank_*/model")).parents[1] / "inductor_cache/fxgraph/ab/key/graph").parent.mkdir(
        parents=True
    )
    graph.write_bytes(pickle.dumps({"filename": directory and f"{directory}/ab/c{'a' * 51}.py"}, protocol=4))
    assert [bound_path(tree) for tree in trees_in(tmp_path)] == [bound_to]


def test_a_models_description_counts_as_work_and_its_draft_does_not():
    name = "modelinfos/vllm-model_executor-models-gpt2-GPT2LMHeadModel.json"
    assert (Vllm().work_behind(name).role, Vllm().work_behind("modelinfos/tmpab12cd34")) == ("module", None)
