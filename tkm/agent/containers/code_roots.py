"""Decides from a container's command which directories on its volumes may hold its code. All I/O blocks."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from tkm.agent.containers.mounts import Mount, find
from tkm.pods.containers import stated_variable

SOURCES = (".py", ".pyx", ".sh", ".c", ".cc", ".cpp", ".h", ".hpp", ".cu", ".cuh", ".hip", ".so", ".jinja")

_PROJECT_FILES = ("pyproject.toml", "setup.py", "requirements.txt", ".git")
_PACKAGE_FILES = ("pyproject.toml", "setup.py", "__init__.py")
_WORD = re.compile(r"[^\s'\"`=:,;&|<>()]+")
_VARIABLE = re.compile(r"\$[({]?(\w+)[)}]?")


class CodeRoot(NamedTuple):
    mount: Mount
    path: str
    is_recursive: bool = True


def code_roots(container: Mapping[str, Any], mounts: Sequence[Mount]) -> Iterator[CodeRoot]:
    """A directory that an argument merely names, such as a model's or a dataset's, counts only with its top level."""

    def expanded(text: str) -> str:
        return _VARIABLE.sub(lambda found: stated_variable(dict(container), found[1]) or found[0], text)

    words = _WORD.findall(expanded(" ".join([*container.get("command", ()), *container.get("args", ())])))
    search_path = expanded(stated_variable(dict(container), "PYTHONPATH") or "").split(":")
    working = container.get("workingDir") or ""
    entered = [word for before, word in pairwise(words) if before in ("cd", "PYTHONPATH")]
    named = (posixpath.normpath(posixpath.join(working, each)) for each in (working, *search_path, *entered) if each)
    directories = [each for each in named if each.startswith("/")]
    for directory in directories:
        if found := find(mounts, directory):
            yield CodeRoot(*found)
        # A volume inside such a directory is more often data than a package.
        inside = (mount for mount in mounts if mount.path.startswith(f"{directory}/"))
        yield from (CodeRoot(mount, "") for mount in inside if mount.has_python_in(""))
    for before, word in pairwise(["", *words]):
        if before == "-m" or word.endswith(SOURCES):
            module = word.replace(".", "/")
            for script in (f"{module}.py", f"{module}/__main__.py") if before == "-m" else (word,):
                yield from (_project_of(*each) for each in _places_of(script, directories, bool(working), mounts))
        elif word.startswith("/") and (found := find(mounts, word)):
            mount, path = found
            if not before and path:
                yield CodeRoot(mount, posixpath.dirname(path), is_recursive=False)
            elif mount.root:
                yield CodeRoot(mount, path, any(mount.has(f"{path}/{name}") for name in _PACKAGE_FILES))
    # A single file that is mounted over one of the image's is a patch.
    yield from (CodeRoot(mount, "", is_recursive=False) for mount in mounts if mount.path.endswith(SOURCES))


def _places_of(
    script: str, directories: Sequence[str], knows_working_directory: bool, mounts: Sequence[Mount]
) -> Iterator[tuple[Mount, str]]:
    if script.startswith("/"):
        yield from filter(None, [find(mounts, script)])
        return
    # The image's own working directory is unknown, and may be any mount or one of its parents.
    tops = () if knows_working_directory else (PurePosixPath(mount.path) for mount in mounts)
    guessed = (str(each) for top in tops for each in (top, *top.parents))
    for directory in dict.fromkeys((*directories, *guessed)):
        found = find(mounts, posixpath.join(directory, script))
        if found and (found[0].has(found[1]) or (found[0].root is None and directory in directories)):
            yield found


def _project_of(mount: Mount, script: str) -> CodeRoot:
    """A script in scripts/ or examples/ usually runs code from elsewhere in its project."""
    own = posixpath.dirname(script)
    for directory in ("" if each == PurePosixPath() else str(each) for each in PurePosixPath(script).parents):
        if any(mount.has(f"{directory}/{name}") for name in _PROJECT_FILES):
            return CodeRoot(mount, directory)
    parent = posixpath.dirname(own)
    return CodeRoot(mount, own if mount.has_python_in(own) and not mount.has_python_in(parent) else parent)
