"""What every command needs: registries, output, and errors turned into messages and exit codes."""

import asyncio
import contextlib
import json
import os
import signal
import sys
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tkm._errors import TkmError
from tkm._text import printable
from tkm.caches.targets import BadTarget
from tkm.images.choose import NoFit
from tkm.images.describe import describe
from tkm.images.fetch import Fetcher
from tkm.images.model import Image
from tkm.oci.client import Registries
from tkm.oci.errors import AccessDenied, BadReference, ImageNotFound, RegistryUnavailable
from tkm.oci.logins import local_login
from tkm.oci.network import NetworkOptions
from tkm.oci.reference import parse_reference
from tkm.oci.repository import Progress, Repository
from tkm.oci.signing.verify import NotTrusted, Signer, verify


class BadUsage(TkmError):
    pass


_EXIT_CODES: dict[type[TkmError], int] = {
    BadUsage: 2,
    BadTarget: 2,
    BadReference: 2,
    ImageNotFound: 3,
    AccessDenied: 4,
    RegistryUnavailable: 5,
    NoFit: 6,
    NotTrusted: 7,
}


class Session:
    def __init__(self, stack: contextlib.AsyncExitStack, output: str, ca_file: Path | None, plain_http: bool) -> None:
        self.wants_json = output == "json"
        self._stack, self._ca_file, self._plain_http = stack, ca_file, plain_http

    async def open(self, ref: str) -> Repository:
        reference = parse_reference(ref)
        options = NetworkOptions(
            ca_files=(self._ca_file,) if self._ca_file else (),
            plain_http=(reference.registry,) if self._plain_http else (),
        )
        registries = await self._stack.enter_async_context(Registries(options))
        return registries.open(reference, await local_login(reference) if reference.registry else None)

    async def describe(self, ref: str, signers: Sequence[Signer] = ()) -> tuple[Fetcher, Image]:
        """If there are `signers`, one of them must have signed it."""
        fetcher = Fetcher(repository := await self.open(ref), self._stack)
        root = await repository.manifest()
        if signers:
            await verify(repository, root.digest, [signers])
        image = await describe(fetcher, root)
        self.warn(image.warnings)
        return fetcher, image

    def warn(self, warnings: Iterable[str]) -> None:
        self.note(f"warning: {warning}" for warning in warnings)

    def note(self, notes: Iterable[str]) -> None:
        for note in notes:
            print(f"tkm: {_printable(note)}", file=sys.stderr)

    def say(self, line: str) -> None:
        print(_printable(line))

    def json(self, value: object) -> None:
        print(json.dumps(value, indent=2))

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """As kubectl's: never cut or wrapped, so that it can be copied from."""
        cells = [[_printable(cell) for cell in row] for row in (header, *rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        for row in cells:
            print("   ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())

    @contextlib.contextmanager
    def progress(self, doing: str, total: Callable[[], int]) -> Iterator[Progress | None]:
        if not sys.stderr.isatty():
            yield None
            return
        from rich import console, progress

        columns = doing, progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn()
        with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
            task = bar.add_task(doing, total=total())
            yield lambda moved: bar.advance(task, moved)


def _printable(cell: object) -> str:
    return printable("-" if cell in (None, "") else cell, 4096)


def size(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 1000:
            return f"{count:.0f} {unit}" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} GB"


def run(command: Callable[..., Coroutine[Any, Any, None]], options: dict[str, Any]) -> None:
    async def main() -> None:
        task = asyncio.current_task()
        assert task is not None
        for number in (signal.SIGTERM, signal.SIGHUP):  # to clean up as after Ctrl-C
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        async with contextlib.AsyncExitStack() as stack:
            shared = options.pop("output", "table"), options.pop("ca_file", None), options.pop("plain_http", False)
            await command(Session(stack, *shared), **options)
        sys.stdout.flush()

    try:
        asyncio.run(main())
    except TkmError as error:
        _fail(str(error), next((code for kind, code in _EXIT_CODES.items() if isinstance(error, kind)), 1))
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error), 1)
    except (KeyboardInterrupt, asyncio.CancelledError):
        _fail("interrupted", 130)


def _fail(message: str, code: int) -> None:
    print(f"tkm: {message}", file=sys.stderr)
    sys.exit(code)
