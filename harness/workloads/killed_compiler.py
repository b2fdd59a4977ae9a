"""Runs a real compiler repeatedly, and kills it before it finishes.

Each input line is JSON with the cache directory, and the number of changes to it after which to kill the compiler (null
for never). Each output line has the number of changes seen, and the exit code. Every run is a fork, so the slow imports
happen only once.
"""

import json
import os
import signal
import sys
import tempfile
import time
import traceback


def triton():
    import matmuls

    sys.argv[1:] = "cuda:90", "0"
    matmuls.triton.runtime.cache.triton_key()
    return "TRITON_CACHE_DIR", matmuls.main


def inductor():
    import graphs

    with tempfile.TemporaryDirectory() as os.environ["TORCHINDUCTOR_CACHE_DIR"]:
        graphs.run(3)  # This probes the CPU and precompiles the headers, which later runs then skip.
    return "TORCHINDUCTOR_CACHE_DIR", lambda: graphs.run(4)


def extension():
    import extension

    return "TORCH_EXTENSIONS_DIR", lambda: extension.build("doubling")


def listing(directory):
    try:
        return {
            (root, name, os.stat(f"{root}/{name}").st_size) for root, _, names in os.walk(directory) for name in names
        }
    except FileNotFoundError:
        return None


def run(variable, compile, directory, kill_after):
    if (child := os.fork()) == 0:
        os.setsid()
        os.dup2(2, 1)
        os.environ[variable] = directory
        try:
            compile()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    changes, before = 0, listing(directory)
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        if (now := listing(directory)) != before:
            changes, before = changes + 1, now
            if changes == kill_after:
                kill_session(child)
        time.sleep(0.0005)
    return {"changes": changes, "code": os.waitstatus_to_exitcode(ended[1])}


def kill_session(leader):
    """Kills every process in a session, as if a container were killed.

    Killing the process group is not enough, because ninja starts each command in a group of its own.
    """
    while members := [pid for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))) if lives_in(leader, pid)]:
        for pid in reversed(members):
            try:  # noqa: SIM105
                os.kill(pid, signal.SIGKILL)
            except ProcessLookupError:
                pass


def lives_in(session, pid):
    try:
        if os.getsid(pid) != session:
            return False
        with open(f"/proc/{pid}/stat") as status:
            return status.read().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"  # OpenMP's threads do not survive a fork.
    workload = {"triton": triton, "inductor": inductor, "extension": extension}[sys.argv[1]]()
    for line in sys.stdin:
        print(json.dumps(run(*workload, *json.loads(line))), flush=True)
