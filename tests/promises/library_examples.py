"""Drives the examples of the last release's page on the library, which are in the module `manual` beside it.

test_documented_examples.py runs this file in the tutorial's folder, so that all of them share one API server.
"""

import asyncio

import manual
import pytest

from tkm._common.certificates import issue
from tkm.testing import eventually, running
from tkm.testing._process import free_port

pytestmark = pytest.mark.asyncio


async def test_the_controllers_greet_and_finalize(control_plane, client, tmp_path, monkeypatch):
    await manual.test_it_greets(control_plane)

    monkeypatch.setenv("KUBECONFIG", str(control_plane.kubeconfig))
    control_plane.kubectl("delete", "configmap", "hello")
    main = asyncio.create_task(manual.main())
    await eventually(lambda: client.get(manual.ConfigMap, "hello", namespace="default"))
    main.cancel()
    await asyncio.wait([main])

    async def is_held():
        return (await client.get(manual.Greeting, "hello", namespace="default")).metadata.finalizers

    async with running(manual.thorough_manager(client, issue("hooks").write(tmp_path), f"127.0.0.1:{free_port()}")):
        await eventually(is_held)
        await asyncio.to_thread(control_plane.kubectl, "delete", "greeting", "hello", "--timeout=30s")


async def test_the_webhooks_admit_and_convert():
    greeting = {"metadata": {"name": "hello"}, "spec": {"firstName": "ada"}}
    request = manual.Admission(manual.Greeting, {"operation": "CREATE", "object": greeting})
    await manual.admit(request)
    assert request.draft["spec"] == {"firstName": "Ada"}
    assert manual.to_new(manual.to_old(request.object)).spec == request.object.spec
    assert {version["name"] for version in manual.CRD_WITH_BOTH["spec"]["versions"]} == {"v1", "v1alpha1"}
