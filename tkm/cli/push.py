"""`tkm push`"""

from collections.abc import Sequence
from pathlib import Path

from tkm.caches.local import read_trees
from tkm.cli.inspect import show_image
from tkm.cli.session import Session
from tkm.images.describe import describe
from tkm.images.push import push, summarise


async def run(session: Session, ref: str, directories: Sequence[Path], strip: bool) -> None:
    repository = await session.open(ref)
    warnings: list[str] = []
    distinct = {directory.resolve(): directory for directory in directories}.values()
    trees = [tree for directory in distinct for tree in read_trees(directory, warnings)]
    session.warn(warnings)
    with session.progress("Pushing", sum(summarise(tree, strip).size for tree in trees)) as progress:
        index = await push(repository, trees, strip=strip, progress=progress)
    show_image(session, repository.reference, await describe(repository, index))
