"""Writes docs/reference.md, from the CRDs and the docstrings."""

import ast
import inspect
import itertools

from pydantic import BaseModel

from harness.surface import MADE_BY_THE_LIBRARY, SOURCE, exported, fields, members
from tkm.api import crds

INTRODUCTION = """# Reference

`make generate` writes this page from the source. The commands are in [cli.md](cli.md), the configuration in
[install.md](install.md#configuration), and the metrics in [operations.md](operations.md#monitoring).
"""
_SAID_ONCE = (".status.conditions[].", ".apiVersion", ".kind", ".metadata")


def reference():
    return "\n".join([INTRODUCTION, *_kinds(), *_library()])


def _kinds():
    seen = set()
    for spec in (crd["spec"] for crd in crds()):
        schema, names = spec["versions"][0]["schema"]["openAPIV3Schema"], spec["names"]
        yield f"## {names['kind']}\n\n{schema['description']} {spec['scope']}; short name `{names['shortNames'][0]}`.\n"
        if names["kind"] == "TritonKernelCacheDelivery":
            yield "Its fields are between the operator and the agents: see `kubectl explain tkcd`.\n"
            continue
        if is_cluster := names["kind"] == "TritonKernelCacheCluster":
            yield "It has the fields of a TritonKernelCache, and:\n"
        yield "| Field | Type | Meaning |\n|---|---|---|"
        for path, field, required in sorted(fields(schema), key=lambda each: not each[0].startswith(".spec")):
            if path.count(".") > 1 and not path.startswith(_SAID_ONCE) and not (is_cluster and path in seen):
                seen.add(path)
                notes = " Required." * required + (
                    f" Default: `{field['default']}`." if _has_default(path, field) else ""
                )
                yield f"| `{path[1:]}` | {field.get('type', 'any')} | {field.get('description', '')}{notes} |"
        yield ""


def _has_default(path, field):
    return path.startswith(".spec") and field.get("default") and field["type"] != "object"


def _library():
    for module, names in itertools.groupby(exported(), lambda each: each[0]):
        yield f"## {module}\n\n| Name | What it is |\n|---|---|"
        for _, name, value in names:
            yield _row(name, value)
            for member, defined in members(value).items() if inspect.isclass(value) else ():
                if member in vars(value) and (
                    inspect.isfunction(defined) or isinstance(defined, classmethod | property)
                ):
                    yield _row(f"{name}.{member}", getattr(value, member))
        yield ""


def _row(name, value):
    is_ours = isinstance(value, property) or inspect.isroutine(value) or inspect.isclass(value)
    text = value.__doc__ if is_ours else _under_assignment(name)
    summary = " ".join(inspect.cleandoc(text or "").partition("\n\n")[0].split())
    if inspect.isclass(value):
        plain = (
            inspect.isfunction(value.__init__)
            and not issubclass(value, BaseModel | Exception)
            and name not in MADE_BY_THE_LIBRARY
        )
        name += _parameters(value.__init__) if plain else ""
        summary = "" if summary.startswith(f"{value.__name__}(") else summary  # a dataclass's own
    elif inspect.isroutine(value):
        name = "await " * inspect.iscoroutinefunction(value) + name + _parameters(value)
    return f"| `{name}` | {summary.replace('|', chr(92) + '|')} |"


def _under_assignment(name):
    """Python keeps no docstring for a constant, so it is read from the source."""
    for path in SOURCE.rglob("*.py"):
        for statement, following in itertools.pairwise(ast.parse(path.read_text()).body):
            match statement, following:
                case (
                    ast.Assign(targets=[ast.Name(id=target)]) | ast.AnnAssign(target=ast.Name(id=target)),
                    ast.Expr(value=ast.Constant(value=text)),
                ) if target == name:
                    return text
    return None


def _parameters(function):
    def bare(each):
        default = (
            each.default if each.default is each.empty or isinstance(each.default, str | int | float | None) else ...
        )
        return each.replace(annotation=each.empty, default=default)

    parameters = [bare(each) for each in inspect.signature(function).parameters.values() if each.name != "self"]
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...")
