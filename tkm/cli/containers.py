"""Tells `tkm explain` how a container has fared with learning and with cold trials. These functions do no I/O."""

import json
from collections.abc import Iterator, Sequence

from tkm.api.cache import Waiting
from tkm.api.report import ContainerReport, Nearest
from tkm.api.trial import Trial
from tkm.pods.workloads import NEVER_IGNORED

_OWN_TRIAL = {
    "Running": "is on a cold trial without {given}",
    "Passed": "ran well on a cold trial without {given}",
    "Failed": "also failed on a cold trial without {given}, so the cache was not the cause",
}


def about_container(
    report: ContainerReport, trials: Sequence[Trial], is_unpublished: bool = True, image: str = ""
) -> Iterator[str]:
    """Yields whole sentences."""
    subject = f"Its container {report.name}"
    if report.trial:
        yield f"{subject} {_OWN_TRIAL[report.trial].format(given=report.given or 'its earlier files')}."
    elif report.failures and report.given:
        yield f"{subject} has failed {'twice in a row' if report.failures[1:] else 'once'} with {report.given}."
    elif report.why_cold:
        yield f"{subject} lacks learned entries, because {report.why_cold}."
    if report.nearest:
        if image and "image" in report.nearest.differences:
            yield f"{subject} runs {image}."
        yield _about_nearest(report.nearest)
    for trial in trials:
        if (trial.subject, trial.workload) == (report.subject, report.workload):
            yield f"The cache's verdict on this workload is {trial.state}: {trial}."
    waiting = Waiting(
        for_compiler=report.waiting - report.unproved,
        for_proof=report.unproved,
        for_hub=report.sending * is_unpublished,
    )
    if str(waiting):
        yield f"Some of its entries are not learned yet, and wait: {waiting}."


def _about_nearest(nearest: Nearest) -> str:
    found = (
        f"The nearest workload that the cache knows is that of {nearest.pod} ({nearest.image}), "
        f"which differs in {', '.join(nearest.differences)}."
    )
    if not set(nearest.differences).isdisjoint(NEVER_IGNORED):
        return f"{found} Pods on different hardware never share what they compile."
    if any(each.partition(":")[0] in ("image", "code") for each in nearest.differences):
        return f"{found} Other code may need other kernels, so it compiles once and is then learned too."
    line = f"ignore: {json.dumps(nearest.differences)}"
    return (
        f"{found} If that cannot change what is compiled, add this line to the cache's spec.learn: `{line}`. "
        "After one more cold start, such pods then share their entries."
    )
