"""Commands that are interrupted, killed, or run at the same time as another."""

import os
import signal
import subprocess
import sys

import pytest

from harness.faults.proxy import Gate, corrupt, is_blob
from harness.workloads import finish_tkm, run_triton, tkm
from tkm.testing import eventually

SIGNAL_IN_THE_SCAN = """
import os, sys, tkm.cli
from tkm.caches import triton
check = triton.damage_in
def interrupted_check(*arguments):
    print("checked a file", file=sys.stderr)
    os.kill(os.getpid(), int(os.environ["SIGNAL"]))
    return check(*arguments)
triton.damage_in = interrupted_check
tkm.cli.main()
"""


@pytest.mark.parametrize(
    ("arguments", "number"),
    [
        (["prune", "CACHE", "--kernel", "*"], signal.SIGINT),
        (["inspect", "CACHE"], signal.SIGTERM),
        (["push", "oci:image", "CACHE"], signal.SIGHUP),
    ],
)
def test_a_signal_ends_a_scan_at_once_and_nothing_is_changed(triton_cache, tmp_path, arguments, number):
    cache = triton_cache(into=tmp_path / "CACHE")
    before = sorted(tmp_path.rglob("*"))

    command, env = [sys.executable, "-c", SIGNAL_IN_THE_SCAN, *arguments], os.environ | {"SIGNAL": str(int(number))}
    done = subprocess.run(command, cwd=cache.parent, env=env, capture_output=True, text=True, check=False)

    assert (done.returncode, done.stderr) == (130, "checked a file\ntkm: interrupted\n")
    assert sorted(tmp_path.rglob("*")) == before


async def test_an_interrupted_pull_leaves_nothing(triton_cache, image, proxied, registry_proxy, start, tmp_path):
    tkm("push", image, triton_cache())
    gate = registry_proxy.inject(Gate(), is_blob)
    pull = start("pull", proxied, tmp_path / "new/cache")
    await eventually(lambda: gate.waiting)

    pull.send_signal(signal.SIGINT)

    finish_tkm(pull, 130)
    await eventually(lambda: not list(tmp_path.glob("new/cache/*")))


async def test_the_next_run_clears_what_a_killed_one_left(
    triton_cache, proxied, registry_proxy, start, temporary, tmp_path
):
    (pulled := tmp_path / "pulled").mkdir()
    for arguments, scratch in [(("push", proxied, triton_cache()), temporary), (("pull", proxied, pulled), pulled)]:
        gate = registry_proxy.inject(Gate(), lambda each: "/blobs/sha256:" in each.path)
        killed = start(*arguments)
        await eventually(lambda gate=gate: gate.waiting)
        killed.kill()
        killed.wait()
        assert list(scratch.glob("tmp.*"))

        finish_tkm(start(*arguments))

        assert not list(scratch.glob("tmp.*"))
    assert run_triton(pulled).all_hit


async def test_a_second_pull_into_a_directory_waits_and_survives_the_failure_of_the_first(
    triton_cache, image, proxied, registry_proxy, start, tmp_path
):
    async def held_then_corrupt(exchange):
        held.append(exchange)
        await eventually(lambda: len(held) > 1)
        return await corrupt(exchange)

    tkm("push", image, triton_cache())
    held = []
    registry_proxy.inject(held_then_corrupt, is_blob, times=None)
    first = start("pull", proxied, tmp_path / "cache")
    await eventually(lambda: held)
    second = start("pull", image, tmp_path / "cache")

    assert "waiting for another pull" in second.stderr.readline()
    held.append("release")

    finish_tkm(first, 1)
    finish_tkm(second)
    assert run_triton(tmp_path / "cache").all_hit
