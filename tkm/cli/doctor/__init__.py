"""`tkm doctor`"""

import asyncio
from pathlib import Path

from tkm.cli import output
from tkm.cli.cluster import connected
from tkm.cli.doctor.checks import CHECKS
from tkm.cli.doctor.finding import Finding
from tkm.cli.doctor.installation import Installation
from tkm.cli.doctor.probe import teach_and_read
from tkm.cli.session import Session, Unhealthy
from tkm.kube import Forbidden


async def run(
    session: Session, namespace: str | None, probe: bool, kubeconfig: Path | None, context: str | None
) -> None:
    async with connected(kubeconfig, context) as client:
        installation = Installation(client, namespace or client.namespace)

        async def findings_of(name: str) -> list[Finding]:
            try:
                return await (teach_and_read if name == "probe" else CHECKS[name])(installation)
            except Forbidden as error:
                return [Finding("unknown", error.message, "run this as a cluster's administrator")]

        found = {"installation": await findings_of("installation")}
        if not _has_failed(found["installation"]):
            others = [name for name in CHECKS if name not in found]
            found |= zip(others, await asyncio.gather(*map(findings_of, others)), strict=True)
            found |= {"probe": await findings_of("probe")} if probe else {}
    rows = [(name, each) for name, some in found.items() for each in some]
    if session.wants_json:
        output.json({"findings": [{"check": name, **each._asdict()} for name, each in rows]})
    else:
        texts = (
            (name, each.state, f"{each.message}. Fix: {each.fix}" if each.fix else each.message) for name, each in rows
        )
        output.table(("CHECK", "STATE", "FINDING"), texts)
    if failed := [name for name, some in found.items() if _has_failed(some)]:
        raise Unhealthy(f"these checks did not pass: {', '.join(failed)}")


def _has_failed(findings: list[Finding]) -> bool:
    """A check that could not be made has not passed."""
    return any(each.state in ("failed", "unknown") for each in findings)
