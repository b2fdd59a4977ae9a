"""The `tkm` command. Each subcommand imports what it needs when it runs, so that --help answers at once."""

from tkm.cli.commands import tkm


def main() -> None:
    tkm(prog_name="tkm")
