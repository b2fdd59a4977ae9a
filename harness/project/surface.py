"""Lists every name that a program may depend on, one per line. A later release may add lines, but never remove one."""

import ast
import dataclasses
import importlib
import inspect
import itertools
import re
import tempfile
import textwrap
import tomllib
from pathlib import Path

from pydantic import BaseModel

from tkm._config import Config
from tkm.agent import __main__ as agent_main
from tkm.agent.app import Agent, Settings
from tkm.agent.volumes.request import _ATTRIBUTES
from tkm.api import crds
from tkm.api.delivery import Revision
from tkm.cli.commands import tkm
from tkm.hub import __main__ as hub_main
from tkm.images.model import Variant
from tkm.kube import Client
from tkm.kube._credentials import Cluster
from tkm.kube.internal import Line
from tkm.operator import __main__ as operator_main
from tkm.operator import add_controllers, add_injection
from tkm.runtime import Manager, WebhookServer

PACKAGES = ("kube", "informers", "runtime", "testing", "api", "operator")
MADE_BY_THE_LIBRARY = ("Client", "Context", "Admission", "Recorder", "Cache")
"""Users do not call these classes' constructors, so their signatures are not promised."""
PYPROJECT = Path(__file__).parents[2] / "pyproject.toml"
SOURCE = Path(__file__).parents[2] / "tkm"


def surface():
    return {*_python(), *_commands(), *_resources(), *_metrics(), *configuration_keys(Config), *_names()}


def exported():
    for package in PACKAGES:
        module = importlib.import_module(f"tkm.{package}")
        yield from ((module.__name__, name, getattr(module, name)) for name in module.__all__)


def members(cls):
    """Returns the public members that TKM defines for `cls`, including those inherited from TKM's classes."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("tkm.")]
    names = {name for base in ours for name in vars(base) if not name.startswith(("_", "model_"))}
    return {name: inspect.getattr_static(cls, name) for name in sorted(names - set(getattr(cls, "model_fields", ())))}


def attributes(cls):
    """Returns the public attributes that `cls` declares or sets in a method, each with its docstring or None."""
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(cls))).body
    methods = [each.body for each in definition.body if isinstance(each, ast.FunctionDef)]
    found = [each for body in (definition.body, *methods) for each in assigned(body, to_self=body in methods)]
    found = [(name, text) for name, text in found if name != "internal"]  # Only TKM's own packages use it.
    return dict(found) | {name: text for name, text in found if text}


def assigned(body, to_self=False):
    """Yields the public names that `body` assigns, with their docstrings, which Python does not keep at run time."""
    for statement, following in itertools.pairwise([*body, None]):
        text = following.value.value if isinstance(getattr(following, "value", None), ast.Constant) else None
        for target in getattr(statement, "targets", None) or [getattr(statement, "target", None)]:
            for each in getattr(target, "elts", [target] if target else []):
                name = ast.unparse(each)
                if re.fullmatch(r"self\.[a-z]\w*" if to_self else r"(?!model_)[A-Za-z]\w*", name):
                    yield name.removeprefix("self."), text if isinstance(following, ast.Expr) else None


def _python():
    # These classes are not exported, but programs reach them through a log record or a Delivery.
    yield from (f"python record.msg.{name}" for name in Line.__slots__)
    yield from (f"python Revision.{name}" for name in (*Revision.model_fields, *members(Revision)))
    yield from (f"python Variant.{field.name}" for field in dataclasses.fields(Variant))
    for module, name, value in exported():
        path = f"python {module}.{name}"
        yield path
        if inspect.isclass(value):
            yield from (f"{path} is a {base.__name__}" for base in value.__mro__[1:] if issubclass(base, Exception))
            yield from (f"{path}.{field}" for field in (*members(value), *getattr(value, "model_fields", ())))
            yield from (f"{path}.{attribute}" for attribute in attributes(value))
            for member, defined in members(value).items():
                if inspect.isfunction(defined) or isinstance(defined, classmethod):
                    yield from _signature(f"{path}.{member}", getattr(value, member))
            if (
                inspect.isfunction(value.__init__)
                and not issubclass(value, BaseModel)
                and name not in MADE_BY_THE_LIBRARY
            ):
                yield from _signature(path, value.__init__)
        elif inspect.isfunction(value):
            yield from _signature(path, value)


def _signature(path, function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for at, each in enumerate(parameters):
        yield f"{path} takes {each.name}" + (f" at {at}" if each.kind is each.POSITIONAL_OR_KEYWORD else "")
    required = [each.name for each in parameters if each.default is each.empty and "VAR" not in each.kind.name]
    yield f"{path} requires only ({', '.join(required)})" + " and is awaited" * inspect.iscoroutinefunction(function)


def _commands():
    for name, command in tkm.commands.items():
        for parameter in command.params:
            for spelling in parameter.opts:
                yield f"command tkm {name} {spelling if spelling.startswith('-') else parameter.human_readable_name}"
    for daemon in (operator_main.main, agent_main.main, hub_main.main):
        yield from (f"command {daemon.name} {spelling}" for flag in daemon.params for spelling in flag.opts)
    yield from (f"command {script}" for script in tomllib.loads(PYPROJECT.read_text())["project"]["scripts"])


def fields(schema, path=""):
    """Yields each field's path, its schema, and whether it is required."""
    for name, field in schema.get("properties", {}).items():
        yield (inner := f"{path}.{name}"), field, name in schema.get("required", ())
        element = field.get("items") or field.get("additionalProperties")
        yield from fields(element, f"{inner}[]") if element else fields(field, inner)


def _resources():
    for spec in (crd["spec"] for crd in crds()):
        for version in spec["versions"]:
            kind = f"resource {version['name']} {spec['names']['kind']}"
            yield from (
                f"{kind} is {name}" for name in (spec["scope"], spec["names"]["plural"], *spec["names"]["shortNames"])
            )
            for path, field, required in fields(version["schema"]["openAPIV3Schema"]):
                yield f"{kind}{path}: {field.get('type')}"
                yield from (f"{kind}{path} may be {value}" for value in field.get("enum", ()))
                yield from [] if required else [f"{kind}{path} is optional"]


def _metrics():
    client = Client(Cluster("https://127.0.0.1:1", None, "default"), field_manager="surface")
    operator = Manager(client, webhooks=WebhookServer(cert_dir=Path()))
    agent = Manager(client)
    add_controllers(operator)
    add_injection(operator)
    store = Path(tempfile.gettempdir())
    Agent(agent, Settings("node", store, store, "default"), Config())
    for registry in (operator.registry, agent.registry):
        for collector in registry._collector_to_names:
            labels = ",".join(getattr(collector, "_labelnames", ()))
            yield from (f"metric {family.name} {family.type} {{{labels}}}" for family in collector.collect())


def configuration_keys(section, path="configuration "):
    for field in section.model_fields.values():
        yield f"{path}{field.alias}"
        if isinstance(field.default, BaseModel):
            yield from configuration_keys(type(field.default), f"{path}{field.alias}.")


def _names():
    yield from (f"volume attribute {name}" for name in _ATTRIBUTES)
    source = "".join(path.read_text() for path in SOURCE.rglob("*.py"))
    yield from (f"label or annotation {name}" for name in re.findall(r'"(tkm\.io/(?!v1)[a-z-]+)"', source))
