"""A cache that TKM does not understand, such as FlashInfer's. It travels unchanged, with its files' times."""

import re
from pathlib import Path

from tkm._files import read_small, walk_files
from tkm.caches.elf import elf_cpu
from tkm.caches.kind import UNDECIDED, Entry, Kind, Scan, Work
from tkm.caches.targets import gpu_target

_NVCC_TARGET = re.compile(rb"code=sm_(\d{2,3})")


class Opaque(Kind):
    name = "opaque"
    env = ""
    keeps_times = True

    def detect(self, root: Path) -> bool:
        return False

    def work_behind(self, path: str) -> Work:
        return Work(UNDECIDED, path)

    def scan(self, root: Path) -> Scan:
        scan = Scan()
        files = []
        architectures = set[bytes]()
        cpu = None
        for path, entry in walk_files(root):
            if not entry.is_file(follow_symlinks=False):
                scan.warnings.append(f"skipped {root / path}: only ordinary files are packed, and no links")
                continue
            if "/.wh." in f"/{path}":
                scan.warnings.append(f"skipped {root / path}: in an image, such a name means a deletion")
                continue
            files.append(path)
            if path.endswith(".ninja"):
                architectures.update(_NVCC_TARGET.findall(read_small(root / path, 1 << 28)))
            elif cpu is None and path.endswith((".so", ".o")):
                with open(entry.path, "rb") as file:
                    cpu = elf_cpu(file.read(20))
        targets = [gpu_target("cuda", arch.decode()) for arch in sorted(architectures)]
        scan.entries += [Entry("support", root.name, files, target, cpu) for target in targets or (None,) if files]
        return scan
