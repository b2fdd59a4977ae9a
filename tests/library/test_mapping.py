"""What a model means is what the API server stores, and what the server stores is read as it is meant."""

import base64
import contextlib
import logging
import random
import re
from collections.abc import Mapping
from datetime import time, timedelta
from typing import Annotated, Literal, NewType

import pytest
from pydantic import Base64Bytes, Field, SecretStr, ValidationError
from typing_extensions import TypeAliasType

from harness.fakes.widgets import WidgetStatus
from tkm.kube import ApiError, Client, Invalid, KeyedBy, Model, ObjectMeta, Resource, ResourceWithStatus, generate_crd
from tkm.testing import eventually


class Port(Model):
    name: str
    labels: Mapping[str, str] = {}


class Part(Model):
    text: str | None = None
    number: int = 7
    switch: bool = False
    blob: bytes | None = None
    blobs: Mapping[str, bytes] = {}
    period: timedelta | None = None
    periods: tuple[timedelta, ...] = ()
    either: int | str | None = None
    selector: Mapping[str, str] = {}
    ports: Annotated[tuple[Port, ...], KeyedBy("name")] = ()


class Sample(ResourceWithStatus[Part], api_version="test.tkm.io/v1"):
    spec: Part = Part()


PERIODS = {
    "0s": timedelta(0),
    "5m0s": timedelta(minutes=5),
    "-1.5s": timedelta(seconds=-1.5),
    "9600h0m0.000001s": timedelta(days=400, microseconds=1),
}


def generated_part(chance):
    """Returns a model, and the JSON that a Go program would have written for it."""

    def blob():
        value = chance.randbytes(chance.randrange(6))
        return value, base64.b64encode(value).decode()

    def period():
        return chance.choice([(value, text) for text, value in PERIODS.items()])

    def same(value):
        return value, value

    def some(choices):
        return chance.sample(choices, chance.randrange(len(choices) + 1))

    def labels():
        return dict.fromkeys(some(["a", "b.c/d"]), "")

    blobs, periods = {name: blob() for name in some(["x", "y"])}, [period() for _ in some([1, 2])]
    fields = {
        "text": same(chance.choice(["", "null", "é\n"])),
        "number": same(chance.choice([0, 7, -(2**53)])),
        "switch": same(chance.random() < 0.5),
        "blob": blob(),
        "blobs": tuple({name: pair[side] for name, pair in blobs.items()} for side in (0, 1)),
        "period": period(),
        "periods": tuple([pair[side] for pair in periods] for side in (0, 1)),
        "either": same(chance.choice([0, "0", "5%"])),
        "selector": same(labels()),
        "ports": same([{"name": name, "labels": labels()} for name in sorted(some(["http", "grpc"]))]),
    }
    chosen = some(list(fields))
    return Part(**{name: fields[name][0] for name in chosen}), {name: fields[name][1] for name in chosen}


@pytest.fixture(scope="module")
def samples(control_plane):
    control_plane.install_crds(generate_crd(Sample))


async def test_generated_models_are_stored_as_go_would_store_them_over_any_earlier_state(samples, client, namespace):
    # The server fills in the first three. It removes a keyed list when an apply takes away its last entry.
    chance, defaults = random.Random(19), {"number": 7, "switch": False, "periods": [], "ports": []}
    metadata = ObjectMeta(name="sample", namespace=namespace)
    for _ in range(80):
        (spec, spec_json), (status, status_json) = generated_part(chance), generated_part(chance)

        await client.apply_status(await client.apply(Sample(metadata=metadata, spec=spec)), status)

        raw = await client.request("GET", Sample.resource_type.path("sample", namespace))
        assert defaults | raw["spec"] == defaults | spec_json
        assert defaults | raw.get("status", {}) == defaults | status_json
        read = await client.get(Sample, "sample", namespace=namespace)
        assert (read.spec, read.status or Part()) == (spec, status)


async def test_a_status_that_sets_nothing_clears_it(widgets):
    widget = await widgets.put("widget")
    await widgets.client.apply_status(widget, WidgetStatus(note="set"))
    await widgets.client.apply_status(widget, WidgetStatus())
    assert ((await widgets.get("widget")).status or WidgetStatus()) == WidgetStatus()


@pytest.mark.parametrize(
    "text", ["5m", "1h30m", ".5s", "5000000000ns", "300µs", "PT5M", "P1Y35D", "0", "5 days", "5", "1d", "P", "PT"]
)
async def test_a_crd_admits_only_the_durations_that_its_model_reads(samples, client, namespace, text):
    sample = {"apiVersion": "test.tkm.io/v1", "kind": "Sample", "metadata": {"name": "a"}, "spec": {"period": text}}
    try:
        await client.request("POST", Sample.resource_type.collection_path(namespace), sample)
    except Invalid:
        assert text not in ("5m", "1h30m", ".5s", "5000000000ns", "PT5M")
    else:
        assert (await client.get(Sample, "a", namespace=namespace)).spec.period is not None


class Cat(Model):
    kind: Literal["cat"]


class Dog(Model):
    kind: Literal["dog"]


@pytest.mark.parametrize(
    "annotation",
    [
        Annotated[Cat | Dog, Field(discriminator="kind")],
        tuple[int, str],
        Mapping[int, str],
        Mapping[Literal["a"], str],
        time,
    ],
)
def test_a_type_that_a_crd_cannot_check_is_refused(annotation):
    class Pet(Resource, api_version="test.tkm.io/v1"):
        spec: annotation | None = None

    with pytest.raises(TypeError, match="which a CRD cannot check"):
        generate_crd(Pet)


def test_null_gives_the_default_and_an_encoding_of_the_users_own_is_kept():
    class Own(Model):
        blob: Base64Bytes
        wait: timedelta = timedelta(minutes=5)

    nulls = {"number": None, "periods": None, "ports": [{"name": "a", "labels": None}], "selector": {"a": None}}
    assert Part.model_validate(nulls) == Part(ports=[Port(name="a")])
    assert nulls["number"] is None
    with pytest.raises(ValidationError, match="Field required"):
        Port.model_validate_json('{"name": null}')
    with pytest.raises(ValidationError, match="must be base64"):
        Part(blob="plain text")
    assert Own.model_validate({"blob": "aGk="}).to_json() == {"blob": "aGk="}
    assert Own.model_validate({"blob": "aGk=", "wait": "300s"}).wait == timedelta(minutes=5)


class Endpoint(Model):
    addresses: tuple[str, ...]


class EndpointSlice(Resource, api_version="discovery.k8s.io/v1"):
    address_type: str
    endpoints: tuple[Endpoint, ...] = ()


async def test_an_endpoint_slice_that_lost_its_last_endpoint_is_empty_in_the_cache(client, namespace, follow):
    metadata = ObjectMeta(name="slice", namespace=namespace)
    made = await client.create(
        EndpointSlice(metadata=metadata, address_type="IPv4", endpoints=[{"addresses": ["10.0.0.1"]}])
    )
    informer, _ = await follow(EndpointSlice)

    assert (await client.patch(made, {"endpoints": None})).endpoints == ()

    await eventually(lambda: informer.store.get(made.key).endpoints == ())
    assert ([each.endpoints for each in await client.list(EndpointSlice, namespace=namespace)], informer.skipped) == (
        [()],
        0,
    )


async def test_a_field_that_the_server_does_not_know_is_logged_once_or_refused(
    control_plane, client, namespace, caplog
):
    class Spec(Model):
        cluster_ip: str | None = None
        ports: tuple[Mapping[str, int | str], ...]

    class Service(Resource, api_version="v1"):
        spec: Spec

    def service(name):
        return Service(
            metadata=ObjectMeta(name=name, namespace=namespace), spec=Spec(cluster_ip="None", ports=[{"port": 1}])
        )

    with caplog.at_level(logging.WARNING, "tkm.kube"):
        await client.create(service("one"))
        await client.create(service("two"))
    assert [each.msg.fields["warning"] for each in caplog.records] == ['unknown field "spec.clusterIp"']

    async with Client.from_environment(field_manager="a", kubeconfig=control_plane.kubeconfig, strict=True) as strict:
        with pytest.raises(ApiError, match=re.escape("spec.clusterIp")):
            await strict.create(service("three"))


class Required(Model):
    labels: Mapping[str, str]
    hosts: tuple[str, ...] = ("default",)
    selector: Mapping[str, str] = {}
    limit: Annotated[int, Field(ge=0)] | Literal["auto"] | None = None


class Only(Model):
    labels: Mapping[str, str] = {}


class Emptied(Resource, api_version="test.tkm.io/v1"):
    spec: Required
    only: Only


async def test_emptying_a_map_changes_nothing_else_even_for_a_moment(control_plane, client, namespace):
    def emptied(labels):
        spec = Required(labels=labels, hosts=(), selector={})
        return Emptied(metadata=ObjectMeta(name="a", namespace=namespace), spec=spec, only=Only(labels=labels))

    control_plane.install_crds(generate_crd(Emptied))
    before = await client.apply(emptied({"a": "b"}))

    after = await client.apply(emptied({}))

    events = client.watch(Emptied, namespace=namespace, resource_version=before.metadata.resource_version)
    async with contextlib.aclosing(events):
        between = (await anext(events)).object
    for each in (between, after):
        assert (each.spec.to_json(), each.only.labels) == ({"labels": {}, "hosts": [], "selector": {}}, {})
    for limit in (-1, "automatic"):
        with pytest.raises(Invalid):
            await client.patch(after, {"spec": {"limit": limit}})
    assert (await client.patch(after, {"spec": {"limit": "auto"}})).spec.limit == "auto"


async def test_bytes_and_secrets_arrive_by_every_route(client, namespace):
    class Secret(Resource, api_version="v1"):
        data: Mapping[str, NewType("Blob", bytes)] = {}
        string_data: Mapping[str, SecretStr] = {}

    class Aliased(Model):
        blobs: tuple[TypeAliasType("Blob", bytes), ...]

    secret = Secret(
        metadata=ObjectMeta(name="a", namespace=namespace), data={"a": b"abcd"}, string_data={"b": "hidden"}
    )

    patched = await client.patch(await client.create(secret), {"data": {"c": b"abcd"}})

    assert patched.data == {"a": b"abcd", "b": b"hidden", "c": b"abcd"}
    assert "hidden" not in secret.model_dump_json()
    assert Aliased(blobs=[b"abcd"]).to_json() == {"blobs": ["YWJjZA=="]}
