"""The table of known caches: where each compiler keeps its own, and how TKM must treat it."""

import getpass
import glob
import os
import re
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from string import Template
from typing import Any, Literal

HEADERS = "inductor-headers"
"""The tree of Inductor's precompiled headers. Inductor always keeps them in the temporary directory."""


@dataclass(frozen=True)
class KnownCache:
    """One row of the cache table. Its patterns are shell globs, matched against the end of a path."""

    name: str
    """The name of the cache's tree."""
    env: str
    """The environment variable that tells the compiler where the cache is."""
    usual_directory: str | None = None
    """The directory that the compiler uses if the variable is unset. It may contain `~`, `*` and variables."""
    subdirectory: str = ""
    """The path that the compiler appends to that directory. Only this subdirectory belongs to the cache."""
    compiled: tuple[str, ...] = ()
    """Patterns for the files that the compiler writes only on a miss. A directory with none is not a cache."""
    debris: tuple[str, ...] = ()
    """Patterns for files and directories that are never packed, such as locks and temporary files."""
    bound_to_path: bool = False
    """True if the cache hits only at the path where it was built."""
    keeps_times: bool = False
    """True if a hit depends on the files' modification times, as it does with ninja."""
    inject: Literal["always", "shipped", "never"] = "always"
    """When pods get the variable: "always", "never", or "shipped" for only if the image has this tree. That suits a
    variable that hides a useful default, such as a package's prebuilt kernels. Pods teach such a cache, and a Build
    captures it, only if you change this to "always" or list the tree in the Build's `trees`."""
    settings: Mapping[str, str] = field(default_factory=dict)
    """Other environment variables that are set together with `env`."""
    inside: tuple[str, str] | None = None
    """If the image lacks this tree, the variable points into another: that tree's name, and a directory in it."""
    entries: tuple[str, ...] = ()
    """Patterns for the path of one independent entry, from the tree's root. All else is learned as a snapshot."""
    complete: tuple[str, ...] = ()
    """Patterns for the name of the file that marks an entry as complete."""
    scope: Literal["image", "workload"] = "workload"
    """Who gets an entry: the same "workload", or any with the same "image", if the key holds all of its source."""

    def directories(self) -> list[Path]:
        """Returns the directory that the variable points at, or else the default directories that exist."""
        if from_env := os.environ.get(self.env):
            return [Path(from_env).expanduser()]
        pattern = self.usual_pattern(glob.escape)
        return sorted(map(Path, glob.glob(pattern))) if pattern else []

    def usual_pattern(self, quote: Callable[[str], str] = str) -> str | None:
        """Returns `usual_directory` with its variables expanded from this process's environment."""
        return self.expanded_with({name: quote(value) for name, value in _template_values().items()})

    def is_usual_for_root(self, path: str) -> bool:
        """Returns whether `path` is the compiler's default directory for the root user."""
        pattern = self.expanded_with({"HOME": "/root", "XDG_CACHE_HOME": "/root/.cache"})
        return bool(pattern and pattern.startswith("/root") and PurePosixPath(path).match(pattern))

    def expanded_with(self, values: Mapping[str, str]) -> str | None:
        if self.usual_directory is None:
            return None
        return Template(re.sub(r"^~(?=/|$)", "${HOME}", self.usual_directory)).safe_substitute(values)


def _template_values() -> dict[str, str]:
    home = os.path.expanduser("~")
    try:
        user = re.sub(r'[\\/:*?"<>|]', "_", getpass.getuser())
    except (KeyError, OSError):
        user = f"uid_{os.getuid()}"
    defaults = {"XDG_CACHE_HOME": f"{home}/.cache", "TRITON_HOME": home}
    from_env = {name: value for name, value in os.environ.items() if value}
    return defaults | from_env | {"HOME": home, "USER": user, "TMPDIR": tempfile.gettempdir()}


def _built_by_ninja(name: str, env: str, usual_directory: str) -> KnownCache:
    return KnownCache(name, env, usual_directory, compiled=("*.so",), bound_to_path=True, keeps_times=True)


def _deep_gemm(name: str, env: str, **more: Any) -> KnownCache:
    cubin = ("kernel.cubin",)
    return KnownCache(
        name, env, compiled=cubin, debris=("tmp", "locks"), entries=("cache/*",), complete=cubin, scope="image", **more
    )


BUILT_IN: tuple[KnownCache, ...] = (
    # TKM parses these four formats, so their rows need no `compiled` or `debris` patterns.
    KnownCache("triton", "TRITON_CACHE_DIR", "$TRITON_HOME/.triton/cache", settings={"TRITON_CACHE_AUTOTUNING": "1"}),
    KnownCache("inductor", "TORCHINDUCTOR_CACHE_DIR", "$TMPDIR/torchinductor_$USER"),
    KnownCache("vllm", "VLLM_CACHE_ROOT", "$XDG_CACHE_HOME/vllm"),
    KnownCache("sglang", "SGLANG_CACHE_DIR", "~/.cache/sglang"),
    KnownCache(
        HEADERS,
        "TMPDIR",
        "$TMPDIR",
        subdirectory="torchinductor_*/precompiled_headers",
        compiled=("*.gch",),
        debris=("locks",),
        inject="shipped",
    ),
    # PyTorch adds a directory for its Python and CUDA versions only when the variable is unset.
    _built_by_ninja("torch-extensions", "TORCH_EXTENSIONS_DIR", "$XDG_CACHE_HOME/torch_extensions/py*"),
    KnownCache(
        "flashinfer",
        "FLASHINFER_WORKSPACE_BASE",
        "~",
        subdirectory=".cache/flashinfer",
        compiled=("*.so", "*_cute_dsl/*.o", "*.cubin"),
        debris=("flashinfer_jit.log", "cached_ops/tmp"),
        bound_to_path=True,
        keeps_times=True,
    ),
    KnownCache("flashinfer-cubins", "FLASHINFER_CUBIN_DIR", compiled=("*.cubin",), inject="shipped"),
    KnownCache("flashinfer-autotune", "FLASHINFER_AUTOTUNE_CACHE_DIR", compiled=("*.json",), inject="shipped"),
    _deep_gemm("deep-gemm", "DG_JIT_CACHE_DIR", usual_directory="~/.deep_gemm", inside=("vllm", "deep_gemm")),
    _deep_gemm("sglang-deep-gemm", "SGLANG_DG_CACHE_DIR", inject="shipped"),
    KnownCache(
        "sglang-jit",
        "SGLANG_JIT_CACHE_DIR",
        "~/.cache/sglang/jit",
        compiled=("*.so",),
        debris=(".staging-*",),
        entries=("*/*/build-*/deps-*",),
        complete=("*.so",),
    ),
    KnownCache(
        "tilelang",
        "TILELANG_CACHE_DIR",
        "~/.tilelang/cache",
        compiled=("*.so", "*.cubin"),
        debris=(".staging", "tmp"),
        entries=("*/*/kernels/*", "*/cuda-binaries/*"),
        complete=("manifest.json", "kernel.cubin"),
        scope="image",
    ),
    KnownCache(
        "cute-dsl", "CUTE_DSL_CACHE_DIR", "$TMPDIR/$USER/cutlass_python_cache", compiled=("*.mlir",), debris=("tmp.*",)
    ),
    KnownCache(
        "flash-attention",
        "FLASH_ATTENTION_CUTE_DSL_CACHE_DIR",
        "$TMPDIR/$USER/flash_attention_cute_dsl_cache",
        compiled=("*.o",),
        debris=(".*.tmp.o",),
        settings={"FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED": "1"},
    ),
    KnownCache("quack", "QUACK_CACHE_DIR", "$TMPDIR/$USER/quack_cache", compiled=("*.o",), debris=("*.tmp.*",)),
    # Without its variable, Helion keeps its results inside Inductor's cache.
    KnownCache("helion", "HELION_CACHE_DIR", compiled=("*.best_config",), inject="shipped"),
    _built_by_ninja("tvm-ffi", "TVM_FFI_CACHE_DIR", "~/.cache/tvm-ffi"),
    KnownCache(
        "humming", "HUMMING_CACHE_DIR", "~/.humming/cache", compiled=("kernel.cubin",), debris=("kernel_tmp.cubin",)
    ),
    _built_by_ninja("minference", "MINFER_FMHA_CACHE_DIR", "~/.cache/minfer/fmha_sm100"),
    # This hits only with the same version of the driver.
    KnownCache("cuda-driver", "CUDA_CACHE_PATH", "~/.nv/ComputeCache", compiled=("?/?/*", "?/??/*")),
    KnownCache(
        "jax",
        "JAX_COMPILATION_CACHE_DIR",
        compiled=("*-cache",),
        debris=("*-atime", ".lockfile"),
        # By default JAX stores only what took a second, and puts the cache's path into every key on a GPU.
        settings={"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0", "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES": "none"},
        entries=("*-cache",),
    ),
    # Numba caches only functions with cache=True.
    # It numbers its files in the order in which it writes them, so those of two pods must never be mixed.
    KnownCache("numba", "NUMBA_CACHE_DIR", compiled=("*.nbc",), debris=("*.tmp.*",)),
    KnownCache(
        "cupy",
        "CUPY_CACHE_DIR",
        "~/.cupy/kernel_cache",
        compiled=("*.cubin",),
        debris=("tmp????????",),
        entries=("*.cubin",),
    ),
    KnownCache(
        "warp",
        "WARP_CACHE_PATH",
        "$XDG_CACHE_HOME/warp",
        compiled=("*.o", "*.ptx", "*.cubin"),
        debris=("*_p[0-9]*_t[0-9]*",),
        entries=("*/wp_*",),
        complete=("*.meta",),
    ),
    KnownCache("miopen", "MIOPEN_CUSTOM_CACHE_DIR", "~/.cache/miopen/*", compiled=("*.ukdb",)),
    KnownCache("miopen-tuning", "MIOPEN_USER_DB_PATH", "~/.config/miopen", compiled=("*.udb*", "*.ufdb*")),
    # Setting either of the next two variables hides the prebuilt kernels in the library's own package.
    KnownCache("aiter", "AITER_JIT_DIR", "~/.aiter/jit", compiled=("*.so",), debris=("lock_*",), inject="shipped"),
    KnownCache("flydsl", "FLYDSL_RUNTIME_CACHE_DIR", "~/.flydsl/cache", compiled=("*.pkl",), inject="shipped"),
)
