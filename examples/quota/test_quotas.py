"""The example's test, on a real API server."""

from examples.quota.quotas import CRD, Quota, QuotaSpec, QuotaStatus, quotas
from tkm.kube import ObjectMeta
from tkm.runtime import Manager
from tkm.testing import ControlPlane, eventually, running

JOB = """
apiVersion: batch/v1
kind: Job
metadata: {name: training}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: training, resources: {limits: {nvidia.com/gpu: 3}}}]
"""


async def test_a_quota_follows_the_jobs():
    with ControlPlane() as plane:
        plane.install_crds(CRD)
        async with plane.client() as client, running(Manager(client, [quotas])):
            await client.create(Quota(metadata=ObjectMeta(name="gpus", namespace="default"), spec=QuotaSpec(gpus=2)))

            async def uses(gpus):
                return (await client.get(Quota, "gpus", namespace="default")).status == QuotaStatus(used=gpus)

            plane.kubectl("create", "-f", "-", stdin=JOB)
            await eventually(lambda: uses(3))
            plane.kubectl("delete", "job", "training")
            await eventually(lambda: uses(0))

        assert "Jobs ask for 3 of 2 GPUs" in plane.kubectl("events")
