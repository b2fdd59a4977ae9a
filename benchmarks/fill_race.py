"""Measures on real kubelets how often fill delivery beats the workload's start: `make e2e ARGS=--fill-race`.

Each pod counts its cache's entries as its first act, and then loads every kernel in real Triton. PODS and AT_ONCE
set the number of pods, and MEGABYTES pads the kernels' intermediate files until the cache has that size.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
import zlib
from concurrent.futures import ThreadPoolExecutor, wait
from importlib.metadata import version
from pathlib import Path

from e2e.local_cluster import local_cluster
from e2e.tenant import Tenant
from harness.workloads import MATMULS, tkm
from tkm.testing._programs import cache_directory

KERNELS = 1000
PODS, AT_ONCE = int(os.environ.get("PODS", "100")), int(os.environ.get("AT_ONCE", "1"))
MEGABYTES = int(os.environ.get("MEGABYTES", "0"))
# A copied file keeps its old modification time, and its change time says when it was copied.
WORKLOAD = f"""start=$(date +%s.%N); echo $start; ls $TRITON_CACHE_DIR | wc -l; python3 /files/many_kernels.py {KERNELS}
find $TRITON_CACHE_DIR -type f ! -newermt @$start -printf '%C@\\n' | sort -n | tail -n 1"""


def compiled_kernels():
    script = MATMULS.with_name("many_kernels.py")
    directory = cache_directory() / f"many-kernels-{version('triton')}-{zlib.crc32(script.read_bytes()):08x}"
    command = [sys.executable, "-P", script, str(KERNELS)]
    subprocess.run(command, env=os.environ | {"TRITON_CACHE_DIR": str(directory)}, check=True, capture_output=True)
    if MEGABYTES:
        directory = shutil.copytree(directory, Path(os.environ["E2E_HOME"], "padded"))
        for file in directory.glob("*/*.llir"):
            file.write_text(f"{file.read_text()}\n; {os.urandom(MEGABYTES * 10**6 // KERNELS // 2).hex()}")
    return directory


def run_pod(tenant, name, delivery):
    """Returns the entries at the container's start, the hits, the pod's seconds, and how late the copy ended."""
    started = time.monotonic()
    tenant.labelled_pod(name, tenant.cluster.cuda_node, ["sh", "-c", WORKLOAD], delivery=delivery)
    tenant.kubectl("wait", "--for=jsonpath={.status.phase}=Succeeded", f"pod/{name}", "--timeout=600s")
    seconds = time.monotonic() - started
    start, entries, result, copied = tenant.kubectl("logs", name, "--container=main").splitlines()
    delay = float(copied) - float(start)
    tenant.kubectl("delete", "pod", name, "--wait=false")
    print(name, entries, result, f"{delay:.2f}", flush=True)
    return int(entries), json.loads(result)["hits"], seconds, delay


def main():
    source = compiled_kernels()
    with local_cluster() as cluster, ThreadPoolExecutor(AT_ONCE) as pool:
        cluster.deploy("race")
        tenant = Tenant(cluster, "race", cluster.push_image("workload", "workload:v1"))
        tkm("push", image := f"{cluster.registry}/many:v1", source, f"--ca-file={cluster.ca_file}")
        tenant.cache(image)
        run_pod(tenant, "pulls-the-workloads-image", "init")
        files = [path.stat().st_size for path in Path(source).rglob("*") if path.is_file()]
        print(f"{KERNELS} kernels in {len(files)} files of {sum(files) / 1e6:.0f} MB, {AT_ONCE} pods at once")
        for delivery, count in (("fill", PODS), ("csi", max(PODS // 10, AT_ONCE))):
            disk = [shutil.disk_usage(os.environ["E2E_HOME"]).used]
            runs = [pool.submit(run_pod, tenant, f"{delivery}-{at}", delivery) for at in range(count)]
            while wait(runs, timeout=0.2).not_done:
                disk.append(shutil.disk_usage(os.environ["E2E_HOME"]).used)
            entries, hits, seconds, delays = zip(*(run.result() for run in runs), strict=True)
            print(
                f"{delivery}: {hits.count(KERNELS)} of {count} pods hit every kernel, and the worst hit {min(hits)}. "
                f"{entries.count(KERNELS)} had every kernel at the container's start. "
                f"A pod took {statistics.median(seconds):.1f} s at the median. "
                f"The disk grew by at most {(max(disk) - disk[0]) / 1e6:.0f} MB."
            )
            if delivery == "fill":
                print(
                    f"The copy ended {statistics.median(delays):.2f} s after the container's start at the median, "
                    f"and {max(delays):.2f} s at most."
                )


main()
