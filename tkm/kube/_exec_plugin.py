"""Runs a kubeconfig's credential plugin, such as `aws eks get-token`."""

import asyncio
import json
import math
import os
from dataclasses import replace
from datetime import UTC, datetime

from pydantic import ValidationError

from tkm.kube._credentials import Identity, Tls, bearer
from tkm.kube._errors import ConfigError, describe_invalid
from tkm.kube._meta import Time
from tkm.kube._model import Json, Model

_TIMEOUT = 60.0
_RENEW_EARLY = 60.0


class _Variable(Model):
    name: str
    value: str


class _Issued(Model):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: Time | None = None


class _Output(Model):
    status: _Issued


class ExecPlugin(Model):
    api_version: str = "client.authentication.k8s.io/v1"
    command: str
    args: tuple[str, ...] | None = None
    env: tuple[_Variable, ...] | None = None
    install_hint: str = "install it, or mend `exec.command` in the kubeconfig"
    provide_cluster_info: bool = False

    async def identify(self, tls: Tls, cluster: Json) -> Identity:
        try:
            issued = _Output.model_validate_json(await self._run(cluster)).status
        except ValidationError as error:
            raise ConfigError(f"{self.command} gave no ExecCredential: {describe_invalid(error)}") from None
        if issued.client_certificate_data and issued.client_key_data:
            tls = replace(tls, certificate=issued.client_certificate_data.encode(), key=issued.client_key_data.encode())
        elif not issued.token:
            raise ConfigError(f"{self.command} gave neither a token nor a certificate with its key")
        lifetime = math.inf
        if issued.expiration_timestamp:
            left = (issued.expiration_timestamp - datetime.now(UTC)).total_seconds()
            lifetime = max(left - _RENEW_EARLY, left / 2)
        return Identity(bearer(issued.token) if issued.token else None, tls, lifetime)

    async def _run(self, cluster: Json) -> bytes:
        spec = {"interactive": False, **({"cluster": cluster} if self.provide_cluster_info else {})}
        request = {"apiVersion": self.api_version, "kind": "ExecCredential", "spec": spec}
        variables = {variable.name: variable.value for variable in self.env or ()}
        try:
            process = await asyncio.create_subprocess_exec(
                self.command,
                *self.args or (),
                env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": json.dumps(request)},
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
            )
        except OSError as error:
            raise ConfigError(f"cannot run {self.command} ({error.strerror}): {self.install_hint}") from error
        try:
            output, complaint = await asyncio.wait_for(process.communicate(), _TIMEOUT)
        except TimeoutError:
            raise ConfigError(f"{self.command} gave no credential within {_TIMEOUT:.0f} s") from None
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        if process.returncode:
            said = complaint.decode(errors="replace").strip()[-500:]
            raise ConfigError(f"{self.command} failed with status {process.returncode}: {said}")
        return output
