"""Installs, upgrades and uninstalls with Helm. Each test leaves the cluster without TKM."""

import pytest
import yaml

from e2e import images
from e2e.cluster import OPERATOR, ROOT, until
from e2e.learner import Learner
from e2e.scale_to_zero import warm_after_scaling_to_zero
from e2e.tenant import Tenant
from harness.project import last_release
from harness.project.bundle import bundle_files, install_as_olm
from harness.project.manifests import render
from harness.workloads import run_triton, tkm, tkm_json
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


def helm(cluster, *arguments, check=True):
    return cluster.run(program("helm"), *arguments, check=check)


def install(cluster, release, namespace, *flags):
    cluster.tkm_image = cluster.push_image("next", f"tkm:{images.NEXT_VERSION}")
    values = f"--set=image.repository={cluster.registry}/tkm,agent.simulateGpus=true"
    where = "--install", "--create-namespace", f"--namespace={namespace}"
    helm(cluster, "upgrade", release, CHART, *where, values, f"--set-file=caBundle={cluster.ca_file}", *flags)
    cluster.rolled_out(namespace)


def uninstall(cluster, tenant, release, namespace):
    tenant.delete_pods()
    tenant.kubectl("delete", "tkc", "--all")
    until(lambda: not any(node.in_store("trees") for node in cluster.machines.values()))
    helm(cluster, "uninstall", release, f"--namespace={namespace}", "--wait")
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


def test_helm_upgrades_the_last_releases_manifests_under_a_running_pod(cluster, workload_image, tmp_path):
    def may_get(secret):
        as_agent = "--as=system:serviceaccount:tkm-system:tkm-agent", "--namespace=tkm-system"
        return cluster.run("kubectl", "auth", "can-i", "get", secret, *as_agent, check=False).returncode == 0

    if not last_release.check_out(tmp_path):
        pytest.skip("a shallow clone lacks the last release")
    cluster.deploy("released", layout=images.LAST_RELEASE, source=tmp_path)
    tenant, image = Tenant(cluster, "tkm-e2e-upgrade", workload_image), f"{cluster.registry}/kernels:released"
    tenant.push_cache("builder", image)
    login = f"--docker-server={cluster.registry}", "--docker-username=a", "--docker-password=b"
    tenant.kubectl("create", "secret", "docker-registry", "login", *login)
    tenant.cache(image, imagePullSecrets=[{"name": "login"}])
    before = tenant.labelled("before", cluster.cuda_node)
    learner = Learner(cluster, "tkm-e2e-upgrade-learner", workload_image)
    learner.compile(learner.labelled("teacher", cluster.cuda_node))
    learner.wait_for_entries(2)
    learned_from = cluster.get("tkcl", f"ns.{learner.name}.kernels")["status"]["hub"]

    install(cluster, "tkm", "tkm-system", "--take-ownership", "--server-side=false")

    tenant.kubectl("wait", "--for=condition=UpToDate", "tkc/kernels", "--timeout=120s")
    assert tenant.compile(before).all_hit
    assert tenant.compile(tenant.labelled("after", cluster.cuda_node)).all_hit
    assert tenant.get("pod", before)["status"]["containerStatuses"][0]["restartCount"] == 0
    (copy,) = cluster.kubectl("get", "secrets", "-n", "tkm-system", "-l", "tkm.io/credential", "-o", "name").split()
    assert (may_get(copy), may_get("secret/tkm-operator-webhook-certificate")) == (True, False)
    until(lambda: cluster.get("tkcl", f"ns.{learner.name}.kernels")["status"]["hub"] != learned_from)
    until(lambda: cluster.get("tkcl", f"ns.{learner.name}.kernels")["status"].get("segments"))
    learner.wait_for_entries(2)
    flags = "-n", learner.name, "--kubeconfig", cluster.kubeconfig
    assert [each["id"] for each in tkm_json("inspect", "tkc/kernels", *flags)["workloads"]] == ["unknown"]
    tkm("pull", "tkc/kernels", tmp_path / "pulled", *flags)
    assert run_triton(tmp_path / "pulled").all_hit
    learner.delete_pods()
    cluster.kubectl("delete", "namespace", learner.name)
    assert "upgrade it with Helm" in cluster.run("make", "deploy", check=False).stderr
    uninstall(cluster, tenant, "tkm", "tkm-system")


def test_helm_installs_under_any_name_and_uninstalls_only_when_no_pod_would_be_stuck(cluster, workload_image):
    install(cluster, "kernels", "ml-platform")
    assert images.NEXT_VERSION in cluster.kubectl("exec", "-n", "ml-platform", OPERATOR, "--", "tkm", "--version")
    tenant, image = Tenant(cluster, "tkm-e2e-helm", workload_image), f"{cluster.registry}/kernels:helm"
    tenant.push_cache("builder", image)
    login = f"--docker-server={cluster.registry}", "--docker-username=a", "--docker-password=b"
    tenant.kubectl("create", "secret", "docker-registry", "login", *login)
    tenant.cache(image, imagePullSecrets=[{"name": "login"}])
    holder = tenant.labelled("holder", cluster.cuda_node)
    assert tenant.compile(holder).all_hit

    refused = helm(cluster, "uninstall", "kernels", "--namespace=ml-platform", check=False)
    assert refused.returncode != 0
    assert f"{tenant.name}/{holder}" in refused.stdout + refused.stderr
    helm(cluster, "rollback", "kernels", "1", "--namespace=ml-platform")
    assert "STATUS: deployed" in helm(cluster, "status", "kernels", "--namespace=ml-platform").stdout

    gated = tenant.labelled_template("gated", None, schedulingGates=[{"name": "tkm.io/hold-follower"}])
    gated["metadata"]["labels"] = {"tkm.io/learn": "followed"}
    cluster.kubectl("scale", "-n", "ml-platform", OPERATOR, "--replicas=0")
    until(lambda: not cluster.get("pods", "-n", "ml-platform", "-l", "app.kubernetes.io/component=operator")["items"])
    follower = Tenant(cluster, "tkm-e2e-follower", workload_image)
    follower.apply("v1", "Pod", "gated", **gated)
    cluster.kubectl("delete", "tritonkernelcachedeliveries", "--all")
    uninstall(cluster, tenant, "kernels", "ml-platform")
    assert "schedulingGates" not in follower.get("pod", "gated")["spec"]
    cluster.kubectl("delete", "namespace", follower.name, "ml-platform", "--wait=false")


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
