"""The commands and their flags, from their declarations in click."""

import inspect

import click

from harness.project.reference.tables import as_code, header, row
from tkm.agent.__main__ import main as agent
from tkm.cli.commands import EXIT_CODES, tkm
from tkm.hub.__main__ import main as hub
from tkm.operator.__main__ import main as operator


def commands():
    yield f"## Commands\n\n{inspect.cleandoc(tkm.help)}\n"
    for name, command in tkm.commands.items():
        yield from _command(f"tkm {name}", command)
    yield "### Exit codes\n\n" + header("Code", "Meaning")
    yield from (row(code, meaning) for code, meaning in EXIT_CODES.items())
    yield ""
    yield from _daemons([operator, agent, hub])


def _command(name, command):
    usage = " ".join([name, *command.collect_usage_pieces(click.Context(command))])
    yield f"### {name}\n\n`{usage}`\n\n{_escaped(inspect.cleandoc(command.help))}\n"
    yield from _table(_flags(command))


def _daemons(daemons):
    flags = {daemon: _flags(daemon) for daemon in daemons}
    shared = [flag for flag in flags[daemons[0]] if all(flag in each for each in flags.values())]
    yield f"### Flags of every daemon\n\n{as_code(daemon.name for daemon in daemons)} all have these.\n"
    yield from _table(shared)
    for daemon in daemons:
        yield f"### {daemon.name}\n\n{daemon.help}\n"
        yield from _table([flag for flag in flags[daemon] if flag not in shared])


def _table(flags):
    return [header("Flag", "Meaning"), *flags, ""] if flags else []


def _flags(command):
    context = click.Context(command)
    options = (each for each in command.params if isinstance(each, click.Option) and each.expose_value)
    return [row(each.get_help_record(context)[0], _meaning(each)) for each in options if not each.hidden]


def _meaning(option):
    notes = [_escaped(option.help), "Required." * option.required]
    if option.multiple and "repeated" not in option.help:
        notes.append("It may be repeated.")
    # The default of --node-name is the name of the machine that generates this page.
    if isinstance(option.default, str) and option.name != "node_name":
        notes.append(f"Default: `{option.default}`.")
    if option.envvar:
        notes.append(f"Variable: `{option.envvar}`.")
    return " ".join(notes)


def _escaped(text):
    return text.replace("<", "&lt;")
