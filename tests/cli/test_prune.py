import os

from harness.workloads import run_triton, tkm, tkm_json
from tkm.caches.relocate import relocated_files
from tkm.caches.triton import Triton


def size_of(directory):
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def test_what_stays_after_pruning_a_target_and_stripping_still_hits(triton_cache):
    cache = triton_cache("hip:gfx942", into=triton_cache())
    for path, content in relocated_files(Triton(), cache, str(cache)):
        (cache / path).write_bytes(content)
    before = size_of(cache)
    flags = ("--target", "hip:gfx942", "--strip")

    planned = tkm_json("prune", cache, *flags, "--dry-run")
    assert size_of(cache) == before
    done = tkm_json("prune", cache, *flags)

    assert done == planned | {"dryRun": False}
    assert (len(done["removed"]), done["stripped"], len(list(cache.iterdir()))) == (2, 2, 2)
    assert 0.99 * (before - size_of(cache)) <= done["freedBytes"] <= before - size_of(cache)
    assert run_triton(cache).all_hit


def test_an_entry_goes_only_if_it_meets_every_condition(triton_cache):
    old, new = (cache := triton_cache()).iterdir()
    for path in old.iterdir():
        os.utime(path, (1, 1))
    assert "say what to remove" in tkm("prune", cache, status=2).stderr
    assert "is not an age" in tkm("prune", cache, "--older-than", "30", status=2).stderr
    assert tkm_json("prune", cache, "--older-than", "30d", "--kernel", "softmax*")["removed"] == []

    tkm("prune", cache, "--older-than", "30d", "--kernel", "mat*")

    assert list(cache.iterdir()) == [new]
