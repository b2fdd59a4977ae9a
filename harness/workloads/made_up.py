"""A workload for a made-up compiler, whose keys hold nothing of what it compiles. It prints as JSON what it computed.

The result depends on the image ($ACME_RELEASE), on settings.py beside this file, on --by, on $SCALE and on $GPUS. The
compiler keeps a graph as an entry, and a numbered module that only a snapshot can carry. With --triton, real Triton
also compiles a kernel with a constant from another module, which its key leaves out too.

If $POISON names one of the three, this run succeeds but leaves that one damaged, as a bad disk would.
"""

import argparse
import json
import os
import re
import runpy
import shutil
import socket
import sys
import tempfile
import types
import warnings
from pathlib import Path

ROW = {"env": "ACME_CACHE_DIR", "compiled": ["code", "*.module"], "entries": ["graphs/*"], "complete": ["done"]}
"""All that TKM knows of this compiler, as the row `acme` in its configuration."""
POISON = os.environ.get("POISON")


def cached(name, code, marker, value):
    if not (is_hit := marker.exists()):
        code.parent.mkdir(parents=True, exist_ok=True)
        code.write_text("damaged" if name == POISON else json.dumps(value))
        marker.write_text(code.name)
    return json.loads(code.read_text()) if is_hit else value, is_hit


def clamp_with_triton(limit):
    import triton
    import triton.language as tl
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    globals().update(tl=tl, limits=types.ModuleType("limits"))
    limits.LIMIT = tl.constexpr(limit)  # noqa: F821

    @triton.jit
    def clamp(values):
        tl.store(values, tl.minimum(tl.load(values), limits.LIMIT))  # noqa: F821

    hits, cache = [], Path(os.environ["TRITON_CACHE_DIR"])
    triton.knobs.compilation.listener = lambda *, cache_hit, **_: hits.append(cache_hit)
    with tempfile.TemporaryDirectory() as scratch:
        triton.knobs.cache.dir = scratch if POISON == "kernel" else str(cache)
        kernel = triton.compile(ASTSource(clamp, {"values": "*i32"}), target=GPUTarget("cuda", 90, 32))
        for ptx in Path(scratch).glob("*/clamp.ptx"):
            with ptx.open("r+b") as file:
                file.seek(ptx.stat().st_size // 2)
                file.write(b"\xff" * 64)
            shutil.copytree(ptx.parent, cache / "tmp.copy", copy_function=shutil.copyfile)
            (cache / "tmp.copy").rename(cache / ptx.parent.name)
    return int(re.search(r"constant (\d+) : i32", kernel.asm["ttir"])[1]), hits[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--by", type=int, default=0)
    parser.add_argument("--triton", action="store_true")
    parser.add_argument("--serve", action="store_true", help="listen on port 8000 afterwards")
    parser.add_argument("--exit", type=int, default=0)
    flags, settings = parser.parse_args(), Path(__file__).with_name("settings.py")
    release, code = (
        int(os.environ.get("ACME_RELEASE", "1")),
        runpy.run_path(settings)["CODE"] if settings.exists() else 0,
    )
    value = [release, code, flags.by, int(os.environ.get("SCALE") or 0), int(os.environ.get("GPUS") or 0)]
    warnings.simplefilter("ignore")
    found, root = (
        {"kernel": clamp_with_triton(100 * release + code)} if flags.triton else {},
        Path(os.environ[ROW["env"]]),
    )
    found["graph"] = cached("graph", root / "graphs/model/code", root / "graphs/model/done", value)
    found["snapshot"] = cached("snapshot", root / "1.module", root / ".index", value)
    results = {name: result for name, (result, _) in found.items()}
    print(json.dumps({"results": results, "hits": [name for name, (_, is_hit) in found.items() if is_hit]}), flush=True)
    if flags.serve:
        with socket.create_server(("", 8000)) as server:
            while True:
                server.accept()[0].close()
    sys.exit(flags.exit)


if __name__ == "__main__":
    main()
