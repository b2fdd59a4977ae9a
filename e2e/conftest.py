import itertools
import os

import pytest

from e2e.cluster import Cluster
from e2e.learner import Learner, equal_gpus
from e2e.local_cluster import local_cluster
from e2e.tenant import Tenant

_numbers = itertools.count()


@pytest.fixture(scope="session")
def empty_cluster():
    if "E2E_KUBECONFIG" in os.environ:
        cluster = Cluster(os.environ["E2E_KUBECONFIG"], os.environ["E2E_REGISTRY"], os.environ.get("E2E_CA_FILE"))
        found = cluster.kubectl("get", "namespace", "tkm-system", "--ignore-not-found")
        assert not found, "TKM is installed there, and these tests would remove it with all its caches"
        cluster.adopt_nodes()
        yield cluster
    else:
        with local_cluster() as cluster:
            yield cluster


@pytest.fixture(scope="session")
def cluster(empty_cluster):
    empty_cluster.deploy("before")
    yield empty_cluster
    if not empty_cluster.machines:
        empty_cluster.run("make", "undeploy")
        empty_cluster.kubectl("annotate", "nodes", "--all", "tkm.io/simulated-gpus-")


@pytest.fixture
def machines(empty_cluster):
    return empty_cluster.machines or pytest.skip("it needs nodes of its own")


@pytest.fixture(scope="session")
def workload_image(empty_cluster):
    return empty_cluster.push_image("workload", "workload:v1")


@pytest.fixture(scope="session")
def cuda_cache(cluster, workload_image):
    builder = Tenant(cluster, "tkm-e2e-builder", workload_image)
    image = f"{cluster.registry}/kernels:cuda"
    builder.push_cache("builder", image)
    cluster.kubectl("delete", "namespace", builder.name, "--wait=false")
    return image


@pytest.fixture
def tenant(cluster, workload_image):
    yield from _checked(Tenant(cluster, f"tkm-e2e-{next(_numbers)}", workload_image))


@pytest.fixture
def learner(cluster, workload_image):
    with equal_gpus(cluster):
        yield from _checked(Learner(cluster, f"tkm-e2e-{next(_numbers)}", workload_image))


def _checked(tenant):
    cluster = tenant.cluster
    yield tenant
    logs = cluster.tkm_logs()
    print(tenant.kubectl("get", "pods,events"), logs[-6000:])  # pytest shows this only if the test failed.
    tenant.delete_pods()
    cluster.kubectl("delete", "namespace", tenant.name, "--wait=false")
    assert "Traceback" not in logs
    assert "is forbidden: User" not in logs, "the shipped RBAC lacks something"
