"""The shipped webhook configuration, called by the real API server."""

import json
import re
import shutil
import subprocess

import pytest
import yaml

from harness.generate import ROOT
from harness.needs import needs
from tkm.testing import eventually
from tkm.testing._process import free_port

HOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"


@pytest.fixture
async def operator(rig):
    configuration = yaml.safe_load((ROOT / "manifests/webhook/configuration.yaml").read_text())
    address = f"127.0.0.1:{free_port()}"
    (hook,) = configuration["webhooks"]
    hook["clientConfig"] = {"url": f"https://{address}{hook['clientConfig']['service']['path']}"}
    await rig.client.request("POST", HOOKS, configuration)
    operator = rig.start_operator(f"--webhook-bind-address={address}")

    async def answers():
        return (await admitted(rig))["spec"].get("volumes")

    await eventually(answers)
    yield operator
    await rig.client.request("DELETE", f"{HOOKS}/{configuration['metadata']['name']}")


def admitted(rig, labels=None, **annotations):
    restricted = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    metadata = {"generateName": "pod-", "labels": {"tkm.io/cache": "kernels"} if labels is None else labels}
    metadata["annotations"] = {f"tkm.io/{key}": value for key, value in annotations.items()}
    spec = {"containers": [{"name": "main", "image": "app", "securityContext": restricted}]}
    spec["securityContext"] = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    return rig.client.request(
        "POST", f"/api/v1/namespaces/{rig.namespace}/pods?dryRun=All", {"metadata": metadata, "spec": spec}
    )


async def test_labelled_pods_pass_restricted_in_both_modes_and_start_without_the_operator(rig, operator):
    rig.control_plane.kubectl("label", "namespace", rig.namespace, "pod-security.kubernetes.io/enforce=restricted")
    early = (await admitted(rig))["spec"]["volumes"]
    assert [volume["csi"]["volumeAttributes"]["tree"] for volume in early] == ["triton", "inductor", "vllm"]
    assert "volumes" not in (await admitted(rig, labels={}))["spec"]

    assert (
        "sever, which the pod lacks"
        in (await admitted(rig, containers="sever"))["metadata"]["annotations"]["tkm.io/warnings"]
    )

    digest = rig.push()
    await rig.apply(trees=[{"name": "extra", "env": "EXTRA", "path": "/opt/extra"}])
    (helper,) = (await admitted(rig, delivery="init"))["spec"]["initContainers"]
    plan = json.loads(helper["env"][0]["value"])
    assert (plan["image"].partition("@")[2], plan["places"][3]["location"]) == (digest, "/opt/extra")

    operator.stop()
    assert "volumes" not in (await admitted(rig))["spec"]


async def test_every_metric_that_the_alerts_and_the_dashboard_name_is_served(rig, tmp_path):
    monitoring = ROOT / "manifests/components/monitoring"
    groups = yaml.safe_load((monitoring / "rules.yaml").read_text())["spec"]["groups"]
    panels = json.loads((monitoring / "dashboard.json").read_text())["panels"]
    queries = [target["expr"].replace("$__rate_interval", "5m") for panel in panels for target in panel["targets"]]
    groups.append(
        {"name": "dashboard", "rules": [{"record": f"panel_{at}", "expr": query} for at, query in enumerate(queries)]}
    )
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": groups}))
    needs(shutil.which("promtool"), "promtool, from Debian's package prometheus")
    subprocess.run(["promtool", "check", "rules", tmp_path / "rules.yaml"], check=True)

    expressions = " ".join(rule["expr"] for group in groups for rule in group["rules"])
    named = set(re.findall(r"\b[a-z]+_[a-z_]+\b(?!\()", re.sub(r"\{.*?\}", "", expressions)))
    daemons = rig.start_operator("--leader-elect"), await rig.start_agent()
    assert len(named) > 10
    await eventually(lambda: named <= set(re.findall(r"(?m)^\w+", "".join(each.metrics() for each in daemons))))
