"""Builds a stand-in for NVIDIA's driver: a real shared library that answers the NVML calls that TKM makes."""

import shutil
import subprocess

from harness.needs import needs

_SOURCE = """
#include <string.h>
enum { SUCCESS = 0, NOT_SUPPORTED = 3, DRIVER_NOT_LOADED = 9 };
int nvmlInitWithFlags(unsigned flags) { return LOADED ? SUCCESS : DRIVER_NOT_LOADED; }
int nvmlShutdown(void) { return SUCCESS; }
int nvmlSystemGetCudaDriverVersion(int *version) { *version = 13000; return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 1; return SUCCESS; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **card) { *card = (void *)1; return SUCCESS; }
int nvmlDeviceGetCudaComputeCapability(void *card, int *major, int *minor) { *major = 9, *minor = 0; return SUCCESS; }
int nvmlDeviceGetName(void *card, char *name, unsigned size) { strcpy(name, "NVIDIA H100 80GB HBM3"); return SUCCESS; }
int nvmlDeviceGetMigMode(void *card, unsigned *current, unsigned *pending) { return NOT_SUPPORTED; }
"""


def install_driver(directory, version="580.65.06", loaded=True):
    """Writes the library and its soname link into `directory`. With `loaded` false, the kernel module is missing."""
    needs(shutil.which("gcc"), "Debian's package g++")
    directory.mkdir(parents=True, exist_ok=True)
    flags = ["-shared", "-fPIC", f"-DLOADED={int(loaded)}", "-Wl,-soname,libnvidia-ml.so.1"]
    subprocess.run(["gcc", *flags, "-xc", "-", "-o", directory / "draft"], input=_SOURCE, text=True, check=True)
    library = (directory / "draft").replace(directory / f"libnvidia-ml.so.{version}")
    (link := directory / "libnvidia-ml.so.1").unlink(missing_ok=True)
    link.symlink_to(library.name)
