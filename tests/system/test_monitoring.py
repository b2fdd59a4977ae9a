import json
import re
import shutil
import subprocess

import yaml

from harness.needs import needs
from harness.project.manifests import ROOT
from tkm.testing import eventually


async def test_every_metric_that_the_alerts_and_the_dashboard_name_is_served(rig, tmp_path):
    monitoring = ROOT / "manifests/components/monitoring"
    groups = yaml.safe_load((monitoring / "rules.yaml").read_text())["spec"]["groups"]
    panels = json.loads((monitoring / "dashboard.json").read_text())["panels"]
    queries = [re.sub(r"\$__\w+", "5m", target["expr"]) for panel in panels for target in panel["targets"]]
    groups.append(
        {"name": "dashboard", "rules": [{"record": f"panel_{at}", "expr": query} for at, query in enumerate(queries)]}
    )
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": groups}))
    needs(shutil.which("promtool"), "promtool, from Debian's package prometheus")
    subprocess.run(["promtool", "check", "rules", tmp_path / "rules.yaml"], check=True)

    expressions = " ".join(rule["expr"] for group in groups for rule in group["rules"])
    named = set(re.findall(r"\b[a-z]+_[a-z_]+\b(?!\()", re.sub(r"\{.*?\}|by \(.*?\)", "", expressions)))
    daemons = rig.start_operator("--leader-elect"), await rig.start_agent()
    await rig.apply(cacheImage=None, learn={})
    assert len(named) > 10
    await eventually(
        lambda: named <= set(re.findall(r"(?m)^(?:# TYPE )?(\w+)", "".join(each.metrics() for each in daemons)))
    )
