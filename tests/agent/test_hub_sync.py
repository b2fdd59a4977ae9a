import asyncio

from prometheus_client import CollectorRegistry

from tests.agent.builders import delivery
from tkm.agent.learning.hub_sync import HubSync
from tkm.agent.learning.spool import Spool
from tkm.agent.metrics import AgentMetrics
from tkm.api.delivery import Hub, Learned
from tkm.testing import eventually


class BreaksOnce:
    """Stands in for the hub's client and for the puller."""

    def __init__(self):
        self.reported = []

    async def report_hits(self, _delivery, hits):
        self.reported.append(hits.keys)
        if len(self.reported) == 1:
            raise KeyError("a bug")

    def forget_uploads(self, _directory):
        pass


async def test_an_unexpected_error_is_logged_and_counted_and_the_work_is_tried_again(tmp_path, caplog):
    learning = delivery(learned=Learned(hub=Hub(address="unused", ca="")))
    metrics, hub = AgentMetrics(registry := CollectorRegistry()), BreaksOnce()
    sync = HubSync(Spool(tmp_path), learning, None, hub, hub, None, metrics, lambda: None)
    sync.note_hits(["key"])

    async with asyncio.TaskGroup() as tasks:
        running = tasks.create_task(sync.run())
        await eventually(lambda: hub.reported == [("key",), ("key",)])
        running.cancel()

    assert registry.get_sample_value("tkm_teaching_failures_total", {"reason": "Failed"}) == 1
    assert "a bug" in caplog.text
