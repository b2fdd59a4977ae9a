"""What each peer is told, and how it reports."""

import json
import os
import sys
import time
from pathlib import Path

SERVER = sys.argv[1]
ACCOUNT = Path(sys.argv[2])
COUNT = int(sys.argv[3])
STAMP = sys.argv[4]
WORKERS = 8

_shown = set()


def watch_showed(name, stamp, more=dict):
    """Ends the process once the watch has shown every object with this run's stamp."""
    if stamp == STAMP:
        _shown.add(name)
        if len(_shown) == COUNT:
            # Unlike getrusage's peak, this one does not start from the parent's.
            peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
            print(json.dumps({"cpu": round(time.process_time(), 3), "megabytes": round(peak / 1024, 1), **more()}))
            sys.stdout.flush()
            os._exit(0)
