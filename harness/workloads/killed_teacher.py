"""Compiles many kernels, each in a process that is killed at a seeded moment, after it has planted unsuitable files.

Its argument is the number of kernels. It prints how many were finished.
"""

import os
import random
import signal
import sys
import time
from pathlib import Path

import many_kernels

CACHE = Path(os.environ["TRITON_CACHE_DIR"])


def compile_in_child(number, kill_after=None):
    started = time.monotonic()
    if (child := os.fork()) == 0:
        many_kernels.compile_kernel(number)
        os._exit(0)
    if kill_after is not None:
        time.sleep(kill_after)
        os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    return time.monotonic() - started


def plant_unsuitable_files():
    libraries = [CACHE / (letter * 52) / "cuda_utils.so" for letter in "ABCD"]
    for library in libraries:
        library.parent.mkdir()
    libraries[0].symlink_to(sys.executable)
    os.mkfifo(libraries[1])
    libraries[2].write_bytes(Path(sys.executable).read_bytes()[:5000])
    with (huge := CACHE / ".huge").open("wb") as file:
        file.write(Path(sys.executable).read_bytes())
        file.truncate(1 << 40)
    huge.rename(libraries[3])


many_kernels.triton.runtime.cache.triton_key()
plant_unsuitable_files()
seconds = compile_in_child(0)
for seed in range(1, int(sys.argv[1])):
    compile_in_child(seed, random.Random(seed).uniform(0, 1.5 * seconds))
print(len(list(CACHE.glob("*/__grp__*"))))
