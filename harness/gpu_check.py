"""`make gpu-check`: what only a host with a real GPU can show."""

import shutil
import sys
import tempfile
from pathlib import Path

from harness.workloads import run_on_gpu, tkm, tkm_json

found = tkm_json("gpus")
if not found["gpus"]:
    sys.exit(f"This check needs a GPU, and none was found: {found['problem']}")
print(tkm("gpus").stdout)

with tempfile.TemporaryDirectory() as scratch:
    built = Path(scratch, "built")
    pulled = Path(scratch, "pulled")
    image = f"oci:{scratch}/image"
    cold = run_on_gpu(built)
    print(tkm("push", image, built, "--strip").stdout)
    shutil.rmtree(built)
    print(tkm("check", image).stdout)
    tkm("pull", image, pulled)
    warm = run_on_gpu(pulled)

for name, run in (("cold", cold), ("warm", warm)):
    print(f"{name}   {run.hits}/{run.kernels} hits   {run.seconds:.2f} s")
sys.exit(0 if warm.all_hit and not cold.hits else "Not every kernel hit.")
