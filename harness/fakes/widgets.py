"""A dummy custom resource for testing the library."""

import time
from collections.abc import Mapping
from typing import Annotated, Any

from tkm.informers import Timing
from tkm.kube import Condition, KeyedBy, Model, ObjectMeta, Resource, ResourceWithStatus

QUICK = Timing(first_backoff=0.02, max_backoff=0.2, missing_kind_poll=0.1, streaming_lists=False)


class WidgetSpec(Model):
    size: int = 0
    colour: str | None = None
    extra: Mapping[str, Any] = {}


class WidgetStatus(Model):
    size: int | None = None
    note: str | None = None
    conditions: Annotated[tuple[Condition, ...], KeyedBy("type")] = ()


class Widget(ResourceWithStatus[WidgetStatus], api_version="test.tkm.io/v1"):
    spec: WidgetSpec = WidgetSpec()


class ConfigMap(Resource, api_version="v1"):
    data: Mapping[str, str] = {}


class Widgets:
    """Helpers for the Widgets in one namespace."""

    def __init__(self, client, namespace):
        self.client, self.namespace = client, namespace

    def draft(self, name, labels=None, **spec):
        metadata = ObjectMeta(name=name, namespace=self.namespace, labels=labels or {})
        return Widget(metadata=metadata, spec=WidgetSpec(**spec))

    async def put(self, name, labels=None, **spec):
        return await self.client.apply(self.draft(name, labels, **spec))

    async def get(self, name):
        return await self.client.get(Widget, name, namespace=self.namespace)

    async def delete(self, name):
        return await self.client.delete(self.draft(name))

    async def all(self):
        return await self.client.list(Widget, namespace=self.namespace)

    async def are_gone(self):
        return not await self.all()


class Recording(list):
    """A reconciler that notes each name, and then returns or raises the next outcome."""

    def __init__(self, *outcomes):
        self.outcomes, self.times = iter(outcomes), []

    async def __call__(self, obj, ctx):
        self.append(obj.metadata.name)
        self.times.append(time.monotonic())
        if isinstance(outcome := next(self.outcomes, None), BaseException):
            raise outcome
        return outcome
