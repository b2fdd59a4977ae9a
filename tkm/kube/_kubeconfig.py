"""Reads kubeconfig files as kubectl does."""

import asyncio
import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import Base64Bytes, ConfigDict, Field, ValidationError

from tkm.kube._credentials import Cluster, Identity, Tls, bearer, read_file
from tkm.kube._errors import ConfigError, describe_invalid
from tkm.kube._exec_plugin import ExecPlugin
from tkm.kube._model import Json, Model


class _Section(Model):
    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"), coerce_numbers_to_str=True)


class _Server(_Section):
    server: str
    certificate_authority: str | None = None
    certificate_authority_data: Base64Bytes | None = None
    insecure_skip_tls_verify: bool = False
    tls_server_name: str | None = None
    proxy_url: str | None = None


class _User(_Section):
    token: str | None = None
    token_file: str | None = Field(default=None, alias="tokenFile")
    client_certificate: str | None = None
    client_certificate_data: Base64Bytes | None = None
    client_key: str | None = None
    client_key_data: Base64Bytes | None = None
    exec: ExecPlugin | None = None
    auth_provider: Any = None
    username: str | None = None
    impersonate: str | None = Field(default=None, alias="as")


class _Context(_Section):
    cluster: str
    user: str = ""
    namespace: str | None = None


class _Entry(_Section):
    name: str
    cluster: Json = {}
    user: Json | None = None
    context: Json = {}


class _File(_Section):
    current_context: str | None = None
    clusters: tuple[_Entry, ...] | None = None
    users: tuple[_Entry, ...] | None = None
    contexts: tuple[_Entry, ...] | None = None


def load_kubeconfig(paths: Sequence[Path], context_name: str | None) -> Cluster:
    """Of several files, the first to define a name wins."""
    files = {path: _parse(path) for path in paths}
    where = ", ".join(map(str, paths))

    def find(section: str, name: str) -> tuple[_Entry, Path]:
        entries = [(entry, path) for path, file in files.items() for entry in getattr(file, section) or ()]
        for entry, path in entries:
            if entry.name == name:
                return entry, path.absolute().parent
        known = ", ".join(entry.name for entry, _ in entries) or "none"
        raise ConfigError(f"{name!r} is not among the {section} of {where}; there are: {known}")

    context_name = context_name or next((f.current_context for f in files.values() if f.current_context), None)
    if not context_name:
        raise ConfigError(f"{where} has no current-context: run `kubectl config use-context NAME`")
    try:
        context = _Context.model_validate(find("contexts", context_name)[0].context)
        server_entry, server_home = find("clusters", context.cluster)
        server = _Server.model_validate(server_entry.cluster)
        user_entry, user_home = find("users", context.user) if context.user else (_Entry(name=""), server_home)
        user = _User.model_validate(user_entry.user or {})
    except ValidationError as error:
        raise ConfigError(f"context {context_name!r} of {where}: {describe_invalid(error)}") from None
    if user.auth_provider or user.username or user.impersonate:
        raise ConfigError(
            f"user {context.user!r} of {where} uses auth-provider, username or as, which are not supported: "
            "use a token, a client certificate or an exec plugin"
        )
    return Cluster(
        server=server.server if "://" in server.server else f"https://{server.server}",
        identify=_Login(server, server_home, user, user_home).identify,
        namespace=context.namespace or "default",
        server_name=server.tls_server_name,
        proxy=server.proxy_url,
    )


def _parse(path: Path) -> _File:
    try:
        return _File.model_validate(yaml.safe_load(read_file(path, "the kubeconfig")) or {})
    except yaml.YAMLError as error:
        # The parser's own message quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        problem = f"see line {mark.line + 1}" if mark else "save it as UTF-8"
        raise ConfigError(f"the kubeconfig {path} is not valid YAML: {problem}") from None
    except ValidationError as error:
        raise ConfigError(f"{path} is not a kubeconfig: {describe_invalid(error)}") from None


class _Login:
    """Reads the files that a context names anew each time. They are relative to the file that names them."""

    def __init__(self, server: _Server, server_home: Path, user: _User, user_home: Path) -> None:
        self._server, self._server_home = server, server_home
        self._user, self._user_home = user, user_home

    async def identify(self) -> Identity:
        identity = await asyncio.to_thread(self._from_files)
        plugin = self._user.exec
        if plugin is None or identity.authorization:
            return identity
        if "/" in plugin.command:
            plugin = plugin.model_copy(update={"command": str(self._user_home / plugin.command)})
        cluster = {"server": self._server.server}
        if identity.tls.ca:
            cluster["certificate-authority-data"] = base64.b64encode(identity.tls.ca).decode()
        return await plugin.identify(identity.tls, cluster)

    def _from_files(self) -> Identity:
        server, user, home = self._server, self._user, self._user_home

        def read(directory: Path, name: str | None, what: str) -> bytes | None:
            return read_file(directory / name, what) if name else None

        tls = Tls(
            ca=server.certificate_authority_data or read(self._server_home, server.certificate_authority, "CA"),
            certificate=user.client_certificate_data or read(home, user.client_certificate, "certificate"),
            key=user.client_key_data or read(home, user.client_key, "key"),
            verify=not server.insecure_skip_tls_verify,
        )
        stored = read(home, user.token_file, "token")
        token = stored.decode(errors="replace") if stored else user.token
        return Identity(bearer(token) if token else None, tls)
