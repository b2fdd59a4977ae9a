"""Tests installation.

The files are numbered because the first two need a cluster without TKM, and the last two remove and reinstall it.
"""

import json
import ssl
import urllib.error
import urllib.request

import pytest

from e2e import images
from e2e.cluster import until
from e2e.tenant import Tenant
from e2e.upgrade import learned_across_an_upgrade, warm_across_an_upgrade
from harness.project import last_release
from tkm import __version__
from tkm.kube import Client
from tkm.kube.builtin.core_v1 import Pod


def test_kustomize_upgrades_the_last_release_under_running_pods(
    empty_cluster, machines, workload_image, tmp_path, request
):
    if not last_release.check_out(tmp_path):
        pytest.skip("a shallow clone lacks the last release")
    empty_cluster.deploy("released", layout=images.LAST_RELEASE, source=tmp_path)
    tenant = Tenant(empty_cluster, "tkm-e2e-upgrade", workload_image)

    with (
        warm_across_an_upgrade(tenant, "tkm-system"),
        learned_across_an_upgrade(empty_cluster, workload_image, tmp_path / "pulled"),
    ):
        # This fixture runs `make deploy`. The later tests use the upgraded installation, which saves a rollout.
        request.getfixturevalue("cluster")

    tenant.delete_pods()
    empty_cluster.kubectl("delete", "namespace", tenant.name, "--wait=false")


def test_the_image_is_lean_labelled_and_not_root(cluster):
    config = json.loads(images.run(*images.BUILDAH, "inspect", "--type=image", "tkm"))["OCIv1"]["config"]
    assert config["User"] == "65532:65532"
    assert {"name", "vendor", "maintainer", "release", "summary", "description"} < set(config["Labels"])
    assert config["Labels"]["version"] == config["Labels"]["org.opencontainers.image.version"] == __version__

    script = (
        "! command -v cc gcc && ! touch /x && ls /licenses/LICENSE /opt/tkm/lib/*/site-packages/tkm/agent/__pycache__"
    )
    pod = cluster.tkm_pods("operator")[0]["metadata"]["name"]
    assert ".pyc" in cluster.kubectl("exec", "-n", "tkm-system", pod, "--", "sh", "-c", script)


def test_metrics_are_served_over_tls_to_those_whom_rbac_allows(cluster, machines, tenant):
    def scrape(pod, account):
        token = {"Authorization": "Bearer " + tenant.kubectl("create", "token", account).strip()} if account else {}
        request = urllib.request.Request(f"https://{pod['status']['podIP']}:8443/metrics", headers=token)
        try:
            with urllib.request.urlopen(request, context=ssl._create_unverified_context()) as response:
                return response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code

    tenant.kubectl("create", "serviceaccount", "scraper")
    reader = ["--clusterrole=tkm-operator-metrics-reader", f"--serviceaccount={tenant.name}:scraper"]
    cluster.kubectl("create", "clusterrolebinding", tenant.name, *reader)
    for pod in (cluster.tkm_pods("operator")[0], cluster.tkm_pods("agent")[0]):
        assert (scrape(pod, None), scrape(pod, "default")) == (401, 403)
        assert "rest_client_requests_total" in scrape(pod, "scraper")


def test_a_namespaces_editors_may_write_caches_and_nothing_more(cluster, tenant):
    tenant.kubectl("create", "rolebinding", "editor", "--clusterrole=edit", "--user=editor")

    def may(*what):
        return (
            cluster.run("kubectl", "auth", "can-i", "-n", tenant.name, "--as=editor", *what, check=False).returncode
            == 0
        )

    until(lambda: may("create", "tritonkernelcaches"))
    assert not may("patch", "tritonkernelcaches", "--subresource=status")
    assert not may("create", "tritonkernelcacheclusters")
    assert not may("create", "tritonkernelcachedeliveries")


async def test_the_library_reads_and_follows_a_pods_log(cluster, tenant):
    script = "echo 1; echo 2; until test -e /tmp/go; do sleep 0.2; done; printf last"
    spec = tenant.pod_spec(None, [tenant.container("main", ["sh", "-c", script])], restartPolicy="Never")
    tenant.apply("v1", "Pod", "talker", spec=spec)
    until(lambda: "2" in cluster.run("kubectl", "logs", "-n", tenant.name, "talker", check=False).stdout)

    async with Client.from_environment(field_manager="e2e", kubeconfig=cluster.kubeconfig) as client:
        pod = await client.get(Pod, "talker", namespace=tenant.name)
        assert [line async for line in client.logs(pod, container="main", tail_lines=1)] == ["2"]
        followed = client.logs(pod, follow=True)
        assert [await anext(followed), await anext(followed)] == ["1", "2"]
        cluster.run("kubectl", "exec", "-n", tenant.name, "talker", "--", "touch", "/tmp/go", check=False)
        assert [line async for line in followed] == ["last"]
