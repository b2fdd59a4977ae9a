"""Installs the default manifests. This comes last, so that no time goes to removing them again."""

from e2e.cluster import until


def test_one_line_installs_on_an_empty_cluster_and_again(empty_cluster, machines):
    empty_cluster.run("make", "undeploy")  # In a whole run, the tests of removal have already done this.
    for expected in ("created", "unchanged"):
        done = empty_cluster.run("bash", "-o", "pipefail", "-c", "kustomize build | kubectl apply -f -")
        assert done.stderr == ""
        assert f"daemonset.apps/tkm-agent {expected}" in done.stdout
    empty_cluster.rolled_out()

    for name in machines:
        until(lambda name=name: empty_cluster.get("csinode", name)["spec"]["drivers"])
    until(lambda: len(empty_cluster.get("tkcns")["items"]) == 2)
    assert len(empty_cluster.tkm_pods("operator")) == 2
