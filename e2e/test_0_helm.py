"""Installs, upgrades and uninstalls with Helm. Each test leaves the cluster without TKM."""

import pytest
import yaml

from e2e import images
from e2e.cluster import OPERATOR, ROOT, until
from e2e.scale_to_zero import warm_after_scaling_to_zero
from e2e.tenant import Tenant
from e2e.upgrade import warm_across_an_upgrade
from harness.project import last_release
from harness.project.bundle import bundle_files, install_as_olm
from harness.project.manifests import render
from tkm import __version__
from tkm.testing import program

RELEASE = ROOT / "dist" / images.NEXT_VERSION
CHART = RELEASE / f"tkm-{images.NEXT_VERSION}.tgz"
OF_TKM = "clusterroles,clusterrolebindings,csidrivers,validatingadmissionpolicies,mutatingwebhookconfigurations"


@pytest.fixture
def cluster(empty_cluster, machines):
    yield empty_cluster
    empty_cluster.kubectl("delete", "crds", "-l", "app.kubernetes.io/name=tkm")
    empty_cluster.kubectl("delete", "namespace", "tkm-system", "--ignore-not-found")


def helm(cluster, *arguments, check=True, version="helm"):
    return cluster.run(program(version), *arguments, check=check)


def install(cluster, release, namespace, *flags, chart=CHART, layout="next", tag=images.NEXT_VERSION, version="helm"):
    cluster.tkm_image = cluster.push_image(layout, f"tkm:{tag}")
    values = f"--set=image.repository={cluster.registry}/tkm,agent.simulateGpus=true"
    where = "--install", "--create-namespace", f"--namespace={namespace}"
    helm(
        cluster,
        "upgrade",
        release,
        chart,
        *where,
        values,
        f"--set-file=caBundle={cluster.ca_file}",
        *flags,
        version=version,
    )
    cluster.rolled_out(namespace)


def uninstall(cluster, tenant, release, namespace, version):
    tenant.delete_pods()
    tenant.kubectl("delete", "tkc", "--all")
    until(lambda: not any(node.in_store("trees") for node in cluster.machines.values()))
    helm(cluster, "uninstall", release, f"--namespace={namespace}", "--wait", version=version)
    until(lambda: not cluster.get("pods", "-n", namespace)["items"])
    assert cluster.get(OF_TKM, "-l", "app.kubernetes.io/name=tkm")["items"] == []
    assert [node.tkm_mounts() + node.in_store("volumes") for node in cluster.machines.values()] == [[], []]
    cluster.kubectl("delete", "namespace", tenant.name, "--wait=false")


def test_a_release_has_every_part_and_each_names_its_version_and_image(empty_cluster):
    version = images.NEXT_VERSION
    assert (RELEASE / f"triton_kernel_manager-{version}-py3-none-any.whl").exists()
    csv = RELEASE / f"bundle/manifests/triton-kernel-manager.v{version}.clusterserviceversion.yaml"
    for text in (
        csv.read_text(),
        (RELEASE / "install.yaml").read_text(),
        helm(empty_cluster, "template", CHART).stdout,
    ):
        assert f"image: {images.NEXT_IMAGE}\n" in text
        assert "image: tkm:" not in text
    assert images.run(*images.BUILDAH, "images", "--quiet", f"example.com/tkm-bundle:{version}")


@pytest.mark.parametrize("version", ["helm", pytest.param("helm3", marks=pytest.mark.long)])
def test_helm_upgrades_the_last_release_under_any_name_and_uninstalls_only_when_no_pod_would_be_stuck(
    cluster, workload_image, tmp_path, version
):
    if not last_release.check_out(tmp_path):
        pytest.skip("a shallow clone lacks the last release")
    released = {"chart": tmp_path / "charts/tkm", "layout": images.LAST_RELEASE, "tag": "released"}
    namespace = f"platform-{version}"
    install(cluster, "kernels", namespace, "--set=image.tag=released", **released, version=version)
    tenant = Tenant(cluster, f"tkm-e2e-{version}", workload_image)

    with warm_across_an_upgrade(tenant, namespace) as holder:
        install(cluster, "kernels", namespace, version=version)

    assert images.NEXT_VERSION in cluster.kubectl("exec", "-n", namespace, OPERATOR, "--", "tkm", "--version")
    assert "upgrade it with Helm" in cluster.run("make", "deploy", check=False).stderr
    refused = helm(cluster, "uninstall", "kernels", f"--namespace={namespace}", check=False, version=version)
    assert refused.returncode != 0
    assert f"{tenant.name}/{holder}" in refused.stdout + refused.stderr
    helm(cluster, "rollback", "kernels", "2", f"--namespace={namespace}", version=version)
    assert "STATUS: deployed" in helm(cluster, "status", "kernels", f"--namespace={namespace}", version=version).stdout

    gated = tenant.labelled_template("gated", None, schedulingGates=[{"name": "tkm.io/hold-follower"}])
    gated["metadata"]["labels"] = {"tkm.io/learn": "followed"}
    cluster.kubectl("scale", "-n", namespace, OPERATOR, "--replicas=0")
    until(lambda: not cluster.get("pods", "-n", namespace, "-l", "app.kubernetes.io/component=operator")["items"])
    follower = Tenant(cluster, f"{tenant.name}-follower", workload_image)
    follower.apply("v1", "Pod", "gated", **gated)
    cluster.kubectl("delete", "tritonkernelcachedeliveries", "--all")
    uninstall(cluster, tenant, "kernels", namespace, version)
    assert "schedulingGates" not in follower.get("pod", "gated")["spec"]
    cluster.kubectl("delete", "namespace", follower.name, namespace, "--wait=false")


@pytest.mark.long
def test_what_was_learned_outlives_every_gpu_node_and_a_helm_upgrade(cluster, workload_image):
    install(cluster, "tkm", "tkm-system")

    with warm_after_scaling_to_zero(
        cluster, workload_image, lambda: install(cluster, "tkm", "tkm-system", "--set=config.logging.level=debug")
    ):
        pass

    helm(cluster, "uninstall", "tkm", "--namespace=tkm-system", "--wait")


@pytest.mark.long
def test_what_was_learned_outlives_every_gpu_node_and_an_upgrade_of_the_olm_bundle(cluster, workload_image):
    def install_bundle(version):
        image = cluster.push_image("tkm", f"tkm:{version}")
        files = bundle_files(render("kind-gpu-sim").replace(f"image: tkm:{__version__}", f"image: {image}"), version)
        objects = [yaml.safe_load(text) for path, text in files.items() if path.startswith("manifests/")]
        install_as_olm(cluster, objects, "tkm-system")
        cluster.kubectl("wait", "--for=create", "-n", "tkm-system", "daemonset/tkm-agent", "--timeout=120s")
        cluster.rolled_out()

    install_bundle("1.0.0")

    with warm_after_scaling_to_zero(cluster, workload_image, lambda: install_bundle("1.0.1")):
        pass

    cluster.kubectl("delete", OF_TKM, "-l", "app.kubernetes.io/name=tkm")
