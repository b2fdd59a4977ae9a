"""Reads kubeconfig files with kubernetes-asyncio's loader, and adds what kubectl does and that loader does not."""

import asyncio
import base64
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import yaml
from kubernetes_asyncio.config import ConfigException
from kubernetes_asyncio.config.kube_config import ConfigNode, FileOrData, KubeConfigLoader
from pydantic import ValidationError

from tkm._common.yamls import TooDeep, documents_in
from tkm.kube._credentials import Cluster, Identity, Tls, bearer, read_file
from tkm.kube._errors import ConfigError, describe_invalid
from tkm.kube._exec_plugin import ExecPlugin
from tkm.kube._model import Json
from tkm.kube._oidc import current_tokens

_SECTIONS = ("contexts", "clusters", "users")
_WRONG_SHAPE = (ConfigException, TypeError, AttributeError, LookupError)


def load_kubeconfig(paths: Sequence[Path], context_name: str | None) -> Cluster:
    where = ", ".join(map(str, paths))
    try:
        merged = _merge(paths)
        context_name = context_name or merged.get("current-context")
        if not context_name:
            raise ConfigError(f"{where} has no current-context: run `kubectl config use-context NAME`")
        context = _entry(merged, "contexts", context_name, where).value["context"]
        _entry(merged, "clusters", context["cluster"], where)
        if "user" in context:
            _entry(merged, "users", context["user"], where)
        return _Loader(merged, context_name, config_base_path=None).cluster(str(context.get("namespace", "default")))
    except _WRONG_SHAPE as error:
        detail = f"it lacks {error}" if isinstance(error, KeyError) else "compare it with `kubectl config view`"
        raise ConfigError(f"{where} is not a kubeconfig: {detail}") from None


def _merge(paths: Sequence[Path]) -> Json:
    """The first file to define a name or the current context wins. Each entry remembers the file that it is from."""
    merged: Json = {section: [] for section in _SECTIONS}
    for path in paths:
        document = _without_empty_values(_read(path))
        if "current-context" in document:
            merged.setdefault("current-context", document["current-context"])
        for section in _SECTIONS:
            for entry in document.get(section, ()):
                if all(known["name"] != entry["name"] for known in merged[section]):
                    merged[section].append(ConfigNode(section, {section[:-1]: {}} | entry, str(path.absolute())))
    return merged


def _read(path: Path) -> Any:
    try:
        return next(documents_in(read_file(path, "the kubeconfig")), None) or {}
    except TooDeep as error:
        raise ConfigError(f"the kubeconfig {path} is not valid: {error}") from None
    except yaml.YAMLError as error:
        # The parser's own message quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        problem = f"see line {mark.line + 1}" if mark else "save it as UTF-8"
        raise ConfigError(f"the kubeconfig {path} is not valid YAML: {problem}") from None


def _save(path: Path, document: Json) -> None:
    path = path.resolve()
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:  # Only its owner can read it.
        yaml.safe_dump(document, draft, sort_keys=False)
    Path(draft.name).replace(path)


def _without_empty_values(value: Any) -> Any:
    """kubectl reads an empty value as if its key were absent."""
    if isinstance(value, dict):
        return {key: _without_empty_values(each) for key, each in value.items() if each is not None and each != ""}
    return list(map(_without_empty_values, value)) if isinstance(value, list) else value


def _entry(merged: Json, section: str, name: object, where: str) -> ConfigNode:
    entries: dict[str, ConfigNode] = {str(entry["name"]): entry for entry in merged[section]}
    if str(name) not in entries:
        raise ConfigError(f"{name!r} is not among the {section} of {where}; there are: {', '.join(entries) or 'none'}")
    entries[str(name)].value["name"] = name  # YAML may have read one of the two as a number.
    return entries[str(name)]


class _Loader(KubeConfigLoader):
    """Rereads the files that a context names at each refresh, and keeps keys in memory instead of in files."""

    _cluster: Any
    _user: Any

    def cluster(self, namespace: str) -> Cluster:
        self._user = self._user or ConfigNode("user", {}, self._cluster.path)
        cluster, user = self._cluster.value, self._user.value
        if self.provider not in (None, "oidc"):
            raise ConfigError(
                f"the auth-provider {self.provider} is not supported, as in kubectl: "
                "use a token, a client certificate or an exec plugin"
            )
        if "tokenFile" in user:  # kubectl prefers the file, and the base class the inline token.
            user.pop("token", None)
        server = str(cluster["server"])
        return Cluster(
            server=server if "://" in server else f"https://{server}",
            identify=self._identify,
            namespace=namespace,
            server_name=cluster.get("tls-server-name"),
            proxy=cluster.get("proxy-url"),
            headers=_impersonation(user),
        )

    async def _identify(self) -> Identity:
        identity, user = await asyncio.to_thread(self._identity_from_files), self._user.value
        if identity.authorization:
            return identity
        if self.provider == "oidc":
            return Identity(bearer(await self._id_token()), identity.tls)
        return await self._run_plugin(identity.tls) if "exec" in user else identity

    def _identity_from_files(self) -> Identity:
        skips_verifying = self._cluster.value.get("insecure-skip-tls-verify", False)
        if not isinstance(skips_verifying, bool):
            raise ConfigError("insecure-skip-tls-verify in the kubeconfig must be true or false, without quotes")
        tls = Tls(
            ca=self._pem(self._cluster, "certificate-authority"),
            certificate=self._pem(self._user, "client-certificate"),
            key=self._pem(self._user, "client-key"),
            verify=not skips_verifying,
        )
        try:
            if self._load_user_token():
                return Identity(bearer(self.token.removeprefix("Bearer ")), tls)
        except (OSError, ValueError) as error:
            raise _unreadable("token", error) from None
        return Identity(self.token if self._load_user_pass_token() else None, tls)

    def _pem(self, section: ConfigNode, key: str) -> bytes | None:
        try:
            data = FileOrData(section, key, file_base_path=self._get_base_path(section.path)).as_data()
            return base64.b64decode(data) if data else None
        except (OSError, ValueError, TypeError) as error:
            raise _unreadable(key, error) from None

    async def _run_plugin(self, tls: Tls) -> Identity:
        try:
            plugin = ExecPlugin.model_validate(self._user.value["exec"])
        except ValidationError as error:
            raise ConfigError(f"exec in {self._user.path}: {describe_invalid(error)}") from None
        if "/" in plugin.command:
            plugin = plugin.model_copy(update={"command": str(Path(self._user.path).parent / plugin.command)})
        cluster = {"server": self._cluster.value["server"]}
        if tls.ca:
            cluster["certificate-authority-data"] = base64.b64encode(tls.ca).decode()
        return await plugin.identify(tls, cluster)

    async def _id_token(self) -> str:
        """A provider may accept each refresh token only once, so kubectl and this process share them in the file."""
        path = Path(self._user.path)
        name = self._current_context["context"]["user"]  # type: ignore[index]

        def settings_in(document: Json) -> Any:
            stored = next(each for each in document["users"] if str(each["name"]) == str(name))
            return stored["user"]["auth-provider"]["config"]

        try:
            settings = settings_in(await asyncio.to_thread(_read, path))
            tokens = await current_tokens(_without_empty_values(settings), path.parent)
            if not tokens.items() <= settings.items():
                # Nothing is awaited from here on, so a cancellation cannot lose the new refresh token. The file is read
                # again because it may have been edited during the refresh.
                settings_in(document := _read(path)).update(tokens)
                _save(path, document)
        except (StopIteration, *_WRONG_SHAPE):
            raise ConfigError(f"the user {name} of {path} has no config for its auth-provider: log in again") from None
        except OSError as error:
            raise ConfigError(f"cannot save the refreshed OIDC tokens in {path}: {error.strerror}") from None
        return tokens["id-token"]


def _unreadable(key: str, error: Exception) -> ConfigError:
    if isinstance(error, OSError):
        return ConfigError(f"cannot read {key} {error.filename}: {error.strerror}")
    return ConfigError(f"the kubeconfig's {key} is neither valid base64 nor a text file: copy it again")


def _impersonation(user: Json) -> tuple[tuple[str, str], ...]:
    headers = [(header, user[key]) for key, header in (("as", "User"), ("as-uid", "Uid")) if key in user]
    headers += [("Group", group) for group in user.get("as-groups", ())]
    for key, values in user.get("as-user-extra", {}).items():
        headers += [(f"Extra-{quote(key, safe='')}", value) for value in values]
    return tuple((f"Impersonate-{name}", str(value)) for name, value in headers)
