"""The public Python names, from their docstrings."""

import ast
import inspect
import itertools
import re
from functools import cached_property

from pydantic import BaseModel

from harness.project.reference.source import MADE_BY_THE_LIBRARY, SOURCE, assigned, attributes, exported, members
from harness.project.reference.tables import row

_DESCRIPTORS = classmethod | property | cached_property


def library():
    sources = (ast.parse(path.read_text()).body for path in sorted(SOURCE.rglob("*.py")))
    constants = {name: text for body in sources for name, text in assigned(body) if text}
    for module, names in itertools.groupby(exported(), lambda each: each[0]):
        yield f"## {module}\n\n| Name | What it is |\n|---|---|"
        for _, name, value in names:
            if inspect.isclass(value):
                yield from _class(name, value, module != "tkm.api")  # The API's fields have their own tables.
            else:
                yield _member(name, value) if inspect.isroutine(value) else row(name, constants.get(name))
        yield ""


def _class(name, cls, with_attributes):
    is_plain = inspect.isfunction(cls.__init__) and not issubclass(cls, BaseModel | Exception)
    heading = name + (_parameters(cls.__init__) if is_plain and name not in MADE_BY_THE_LIBRARY else "")
    own = attributes(cls) if with_attributes else {}
    plain = [f"`{each}`" for each, text in own.items() if not text and not re.search(rf"[( ]{each}\b", heading)]
    # Skip the docstring that dataclasses generate.
    text = "" if (cls.__doc__ or "").startswith(f"{name}(") else cls.__doc__
    yield row(heading, text and inspect.cleandoc(text) + (f" It has {', '.join(plain)}." if plain else ""))
    yield from (row(f"{name}.{each}", text) for each, text in own.items() if text)
    for member, defined in members(cls).items():
        if member in vars(cls) and (inspect.isfunction(defined) or isinstance(defined, _DESCRIPTORS)):
            yield _member(f"{name}.{member}", getattr(cls, member))


def _member(name, value):
    if isinstance(value, property | cached_property):
        return row(name, value.__doc__)
    return row(("await " if inspect.iscoroutinefunction(value) else "") + name + _parameters(value), value.__doc__)


def _parameters(function):
    def bare(each):
        default = (
            each.default if each.default is each.empty or isinstance(each.default, str | int | float | None) else ...
        )
        return each.replace(annotation=each.empty, default=default)

    parameters = [bare(each) for each in inspect.signature(function).parameters.values() if each.name != "self"]
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...")
