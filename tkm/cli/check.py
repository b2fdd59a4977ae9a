"""`tkm check`"""

from collections.abc import Sequence
from typing import Any

from tkm.cli import output
from tkm.cli.session import Session
from tkm.gpus.discovery import host_with
from tkm.images.choose import Host, NoFit, offers
from tkm.images.model import to_json


async def run(session: Session, ref: str, gpus: Sequence[str], tree: str | None) -> None:
    host = host_with(gpus)
    _, image = await session.describe(await session.open(ref))
    results: list[dict[str, Any]] = []
    rows = []
    for gpu in host.gpus or (None,):
        for name in [tree] if tree else image.tree_names:
            variants = offers(image.variants, name)[0]
            best = host.best(variants, gpu)
            why_not = None if best else Host((gpu,) if gpu else (), host.cpu).why_none_fits(variants)
            detail = {"target": to_json(best.target)} if best else {"reason": why_not}
            results.append({"gpu": gpu and to_json(gpu), "tree": name, "fits": best is not None, **detail})
            rows.append((gpu or "none", name, "yes" if best else "no", best.target if best else why_not))
    failures = sum(not result["fits"] for result in results)
    if session.wants_json:
        output.json({"digest": image.digest, "fits": not failures, "results": results})
    else:
        output.table(("GPU", "TREE", "FITS", "TARGET OR REASON"), rows)
    if failures:
        hint = "" if host.gpus else "; this host has no GPU, so name one with --gpu"
        raise NoFit(f"{failures} of {len(results)} would start cold{hint}")
