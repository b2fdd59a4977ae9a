import asyncio

from tenacity import wait_none

from harness.fakes.kubelet import call
from tkm._common.waiting import cancel_all
from tkm.agent.csi.registration import stay_registered
from tkm.agent.csi.registration_pb2 import RegistrationStatus
from tkm.testing import eventually

NOTIFY = "/pluginregistration.Registration/NotifyRegistrationStatus"


async def test_the_socket_is_recreated_after_the_kubelet_refuses_the_driver(home):
    socket, registered, existed_between = home / "plugins_registry/csi.tkm.io-reg.sock", asyncio.Event(), []
    serve = stay_registered.retry_with(wait=wait_none(), before_sleep=lambda _: existed_between.append(socket.exists()))
    task = asyncio.create_task(serve(home, registered.set))
    try:
        await eventually(socket.exists)
        await call(socket, NOTIFY, RegistrationStatus(error="refused"))
        await eventually(lambda: existed_between and socket.exists())
        assert (existed_between, registered.is_set()) == ([False], False)
        await call(socket, NOTIFY, RegistrationStatus(plugin_registered=True))
        assert registered.is_set()
    finally:
        await cancel_all([task])
    assert not socket.exists()
