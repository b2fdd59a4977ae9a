"""Tests `tkm doctor`, and the dashboard and the alerts on a real Prometheus."""

import contextlib
import json
import re
import shutil
import urllib.parse
import urllib.request

import pytest
import yaml

from e2e.cluster import OPERATOR, ROOT, until
from e2e.scale_to_zero import MATMULS
from harness.needs import needs
from harness.workloads import finish_tkm, start_tkm
from tkm.testing._process import Process, accepts, free_port

SYSTEM = "-n", "tkm-system"
MONITORING = ROOT / "manifests/components/monitoring"


def doctor(tenant, tmp_path, *flags):
    """Returns the message of each check that did not pass."""
    arguments = "doctor", "-n", tenant.name, "--kubeconfig", tenant.cluster.kubeconfig, "-o", "json", *flags
    process = start_tkm(*arguments, env={"TMPDIR": str(tmp_path)})
    process.wait()
    findings = json.loads(finish_tkm(process, process.returncode).stdout)["findings"]
    failed = {each["check"]: each["message"] for each in findings if each["state"] in ("failed", "unknown")}
    assert process.returncode == (8 if failed else 0)
    assert all(each["fix"] for each in findings if each["state"] != "ok")
    return failed | {"warnings": " ".join(each["message"] for each in findings if each["state"] == "warning")}


@pytest.mark.long
def test_the_doctor_proves_the_whole_way_and_names_each_thing_that_is_broken(cluster, learner, tmp_path):
    def names(check, words):
        until(lambda: words in doctor(learner, tmp_path).get(check, ""), timeout=90)

    @contextlib.contextmanager
    def patched(name, patch, undo):
        cluster.kubectl("patch", *SYSTEM, name, "--patch", json.dumps(patch))
        yield
        cluster.kubectl("patch", *SYSTEM, name, "--patch", json.dumps(undo))

    def pod_spec(**fields):
        return {"spec": {"template": {"spec": fields}}}

    found = doctor(learner, tmp_path, "--probe")
    assert "not durable: the cluster has no default storage class" in found.pop("warnings")
    assert found == {}
    assert learner.get("tkc")["items"] == []

    with patched(
        "deployment/tkm-hub",
        *(pod_spec(containers=[{"name": "hub", "image": each}]) for each in ("tkm:absent", cluster.tkm_image)),
    ):
        names("versions", "tkm:absent")
        names("hub", "not ready")
    with patched(
        "daemonset/tkm-agent",
        *(pod_spec(nodeSelector={"kubernetes.io/hostname": each}) for each in (cluster.hip_node, None)),
    ):
        names("agents", cluster.cuda_node)
    hooks = "mutatingwebhookconfiguration/tkm-operator-mutating-webhook-configuration"
    nowhere, right = (
        {"webhooks": [{"name": "learning-pods.tkm.io", "clientConfig": {"service": {"port": port}}}]}
        for port in (9, 443)
    )
    with patched(hooks, nowhere, right):
        names("webhook", "gets no cache")
    volumes = cluster.get(*SYSTEM, OPERATOR)["spec"]["template"]["spec"]["volumes"]
    config = "configmap/" + next(each["configMap"]["name"] for each in volumes if each["name"] == "config")
    with patched(
        config, {"data": {"config.yaml": "learning: {namespaces: []}"}}, {"data": cluster.get(*SYSTEM, config)["data"]}
    ):
        names("policy", f"does not let {learner.name} learn")
    cluster.rolled_out()
    cluster.kubectl("annotate", "node", cluster.hip_node, "tkm.io/simulated-gpus=unknown", "--overwrite")
    names("gpus", cluster.hip_node)
    cluster.kubectl("annotate", "node", cluster.hip_node, "tkm.io/simulated-gpus=cuda:90", "--overwrite")
    learner.apply("tkm.io/v1alpha1", "TritonKernelCache", "absent", spec={"cacheImage": f"{cluster.registry}/absent"})
    names("registry", "ImageNotFound")
    learner.kubectl("delete", "tkc/absent")
    until(lambda: list(doctor(learner, tmp_path)) == ["warnings"])


@contextlib.contextmanager
def prometheus(cluster, tenant, home):
    """Scrapes TKM's pods as the ServiceMonitor would, and yields a function that calls Prometheus' API."""
    needs(shutil.which("prometheus"), "Debian's package prometheus")
    account = f"--serviceaccount={tenant.name}:default"
    cluster.kubectl("create", "clusterrolebinding", tenant.name, "--clusterrole=tkm-operator-metrics-reader", account)
    (home / "token").write_text(tenant.kubectl("create", "token", "default").strip())
    (home / "rules.yaml").write_text(json.dumps(yaml.safe_load((MONITORING / "rules.yaml").read_text())["spec"]))
    targets = [
        {
            "targets": [f"{pod['status']['podIP']}:8443"],
            "labels": {"job": f"tkm-{each}", "node": pod["spec"]["nodeName"]},
        }
        for each in ("operator", "agent", "hub")
        for pod in cluster.tkm_pods(each)
    ]
    scrape = {"job_name": "tkm", "scheme": "https", "bearer_token_file": "token", "static_configs": targets}
    config = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": [scrape | {"tls_config": {"insecure_skip_verify": True}}],
    }
    (home / "config.yaml").write_text(json.dumps(config))
    flags = f"--config.file={home}/config.yaml", f"--storage.tsdb.path={home}/data"
    process = Process(["prometheus", *flags, f"--web.listen-address=127.0.0.1:{(port := free_port())}"], home / "log")
    process.wait_until(lambda: accepts(port) and "ready to receive" in (home / "log").read_text())

    def call(path, **query):
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/api/v1/{path}?{urllib.parse.urlencode(query)}") as answer:
            return json.load(answer)["data"]

    try:
        until(lambda: len(call("query", query="up == 1")["result"]) == len(targets))
        yield call
    finally:
        process.stop()


@pytest.mark.long
def test_the_dashboard_says_what_was_saved_and_spent_and_an_alert_notices_a_lost_agent(cluster, learner, tmp_path):
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    learner.apply("tkm.io/v1alpha1", "TritonKernelCache", "kernels", spec={"learn": {"serviceAccounts": ["default"]}})
    with prometheus(cluster, learner, tmp_path) as call:

        def answer(panel):
            queries = (re.sub(r"\$__\w+", "5m", target["expr"]) for target in panel["targets"])
            series = [each for query in queries for each in call("query", query=query)["result"]]
            return [each["metric"] for each in series if float(each["value"][1]) > 0]

        def rules():
            return [rule for group in call("rules")["groups"] for rule in group["rules"]]

        until(lambda: call("query", query=f'tkm_cache_hits_total{{cache_namespace="{learner.name}"}}')["result"])
        for name, node in zip(("first", "second"), learner.nodes, strict=True):
            learner.labelled_pod(name, node, MATMULS)
            learner.output_of(name)
            learner.wait_for_entries(6)

        until(lambda: all(map(answer, panels[:4])), timeout=30)
        answers = {panel["title"]: answer(panel) for panel in panels}
        assert answers["Workloads that have compiled most"] == [
            {"cache_namespace": learner.name, "cache": "kernels", "workload": "pod/first"}
        ]
        assert answers["Causes that cost most"] == [{"cause": "NoCache"}]
        assert {rule["health"] for rule in rules()} == {"ok"}
        assert re.search(
            r"scheduled\n.*container started\n.*triton compiled for .*finished", learner.explain("first"), re.S
        )
        cluster.kubectl("delete", "pod", *SYSTEM, cluster.tkm_pods("agent")[0]["metadata"]["name"])
        until(lambda: any(rule["name"] == "TKMAgentDown" and rule["state"] == "pending" for rule in rules()))
    cluster.rolled_out()
