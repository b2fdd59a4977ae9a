"""`tkm forget`"""

import asyncio
import contextlib
from pathlib import Path

from tkm._common.errors import TkmError
from tkm.api.learning import Forget
from tkm.cli import output
from tkm.cli.cluster import connected
from tkm.cli.learned import learning_cache
from tkm.cli.session import BadUsage, Session
from tkm.kube import Forbidden
from tkm.oci.errors import AccessDenied

_RULES_KEPT, _WAIT_SECONDS = 32, 15


async def run(
    session: Session,
    cache: str,
    workload: str | None,
    entry: str | None,
    namespace: str | None,
    kubeconfig: Path | None,
    context: str | None,
) -> None:
    if bool(workload) == bool(entry):
        raise BadUsage("name either a --workload or an --entry; to forget everything, raise the cache's learn.epoch")
    if entry and not 8 <= len(entry) <= 512:
        raise BadUsage("an entry's key has 8 to 512 characters: `tkm explain POD` shows those that a pod loaded")
    async with connected(kubeconfig, context) as client:
        found, before = await learning_cache(client, cache, namespace)
        known = [each.id for each in before.workloads]
        if workload and len(matching := [each for each in known if each.startswith(workload)]) != 1:
            raise BadUsage(f"--workload {workload} must be the start of exactly one of: {', '.join(known) or 'none'}")
        # The time is the hub's own, so this machine's clock does not matter.
        until = max((each.learned_at for each in before.workloads), default=0)
        rule = Forget(workload=matching[0] if workload else None, key=entry, until=until)
        rules = [each.to_json() for each in (*(found.spec.learn.forget if found.spec.learn else ()), rule)]
        try:
            await client.patch(found, {"spec": {"learn": {"forget": rules[-_RULES_KEPT:]}}})
        except Forbidden as error:
            raise AccessDenied(str(error)) from None
        after = before
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_WAIT_SECONDS):
                while after.entries >= before.entries:
                    await asyncio.sleep(0.3)
                    found, after = await learning_cache(client, cache, namespace)
    if after.entries >= before.entries:
        learning = found.condition("Learning")
        why = "check the key" if not learning or learning.holds else f"it will be, but for now {learning.message}"
        raise TkmError(f"nothing was dropped from {found.key} within {_WAIT_SECONDS} s: {why}")
    output.say(
        f"Dropped {before.entries - after.entries} entries. Running pods keep them, and a new pod compiles them."
    )
