import re

from harness.project.reference import reference
from harness.project.reference.source import SOURCE
from tkm.cli.commands import EXIT_CODES
from tkm.cli.running import _EXIT_CODES


def test_every_exit_code_of_an_error_has_a_meaning():
    assert set(_EXIT_CODES.values()) <= EXIT_CODES.keys()


def test_every_metric_of_the_dashboard_and_the_alerts_is_listed():
    monitoring = "".join(path.read_text() for path in (SOURCE.parent / "manifests/components/monitoring").iterdir())
    used = {name.removesuffix("_bucket") for name in re.findall(r"\btkm_\w+", monitoring)}
    assert used
    assert used - set(re.findall(r"^\| `(tkm_\w+)`", reference(), re.M)) == set()
