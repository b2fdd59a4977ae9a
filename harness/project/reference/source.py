"""Reads from the source what the reference describes: exported names, their members, and the fields of schemas."""

import ast
import importlib
import inspect
import itertools
import re
import textwrap
from pathlib import Path

PACKAGES = ("kube", "informers", "runtime", "testing", "api", "operator")
MADE_BY_THE_LIBRARY = ("Client", "Context", "Admission", "Recorder", "Cache")
"""Users do not call these classes' constructors, so their signatures are left out."""
SOURCE = Path(__file__).parents[3] / "tkm"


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


def fields(schema, path=""):
    """Yields each field's path, its schema, and whether it is required."""
    for name, field in schema.get("properties", {}).items():
        yield (inner := f"{path}.{name}"), field, name in schema.get("required", ())
        element = field.get("items") or field.get("additionalProperties")
        yield from fields(element, f"{inner}[]") if element else fields(field, inner)
