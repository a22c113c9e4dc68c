"""How a request proves who sends it: with a key, an AWS signature or a Google token.

The clouds' libraries block while they fetch credentials. Each credential therefore has a thread of its own,
so that a slow token server holds up neither the event loop nor any other upstream.
"""

import asyncio
import os
from abc import ABC, abstractmethod
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar, cast

import httpx
from dotenv import dotenv_values

from tidewire.errors import SetupError
from tidewire_core.generation.recovery import Failure
from tidewire_core.service.settings import Settings
from tidewire_core.service.upstreams import UpstreamConfig
from tidewire_worker.http.messages import basic_credentials

T = TypeVar("T")

_GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_DEFAULT_AUTH = {"anthropic": "x-api-key", "foundry": "x-api-key"}
_REMEMBERED_TOKENS = 8
# A shorter key is a placeholder, such as "none", and hiding it would only garble an error.
_SHORTEST_SECRET = 8
# An error that is cut to length may end within a key, so a key is known by this much of its beginning.
_TELLING_CHARS = 12
_HIDDEN = "[key]"


def _hide(secret: str, text: str) -> str:
    beginning, ending = secret[:_TELLING_CHARS], secret[_TELLING_CHARS:]
    before, *afters = text.replace(secret, _HIDDEN).split(beginning)
    # `commonprefix` compares by character, which is wrong for paths and right here.
    rests = (after.removeprefix(os.path.commonprefix([after, ending])) for after in afters)  # noqa: RUF071
    return _HIDDEN.join([before, *rests])


class Credentials:
    """The headers that never change. Every other kind of credential adds to these."""

    def __init__(self, headers: dict[str, str], secrets: list[str]) -> None:
        self.headers = headers
        self._secrets = secrets

    @property
    def secrets(self) -> list[str]:
        return self._secrets

    def hide_in(self, value: T) -> T:
        """A copy of some JSON with no secret in it. Some servers quote the key, or every header."""
        hidden: Any = value
        if isinstance(value, dict):
            hidden = {self.hide_in(name): self.hide_in(item) for name, item in value.items()}
        elif isinstance(value, list):
            hidden = [self.hide_in(item) for item in value]
        elif isinstance(value, str):
            for secret in self.secrets:
                if len(secret) >= _SHORTEST_SECRET:
                    hidden = _hide(secret, hidden)
        return cast(T, hidden)

    def check(self) -> None:
        """Raise a SetupError unless they can be found. This may block."""

    async def authorize(self, request: httpx.Request, body: bytes) -> None:
        """Add whatever differs from one request to the next."""


class _CloudCredentials(Credentials, ABC):
    def __init__(self, name: str, headers: dict[str, str], secrets: list[str], timeout_s: float) -> None:
        super().__init__(headers, secrets)
        self._name = name
        self._timeout_s = timeout_s
        self._thread = ThreadPoolExecutor(1, thread_name_prefix=f"credentials-{name}")
        self._tokens: deque[str] = deque(maxlen=_REMEMBERED_TOKENS)
        self._found: Any = None

    @abstractmethod
    def _find(self) -> Any:
        """The library's own object for the standard credentials."""

    @abstractmethod
    def _headers_for(self, request: httpx.Request, body: bytes) -> dict[str, str]: ...

    @property
    def secrets(self) -> list[str]:
        return [*self._secrets, *self._tokens]

    def _remember(self, *tokens: str | None) -> None:
        self._tokens.extend([token for token in tokens if token and token not in self._tokens])

    def check(self) -> None:
        try:
            self._found = self._find()
        except ImportError as error:
            extra = "bedrock" if str(error.name).startswith("botocore") else "vertex"
            raise SetupError(f"upstreams.{self._name} needs a library: pip install '.[{extra}]'") from None
        except Exception as error:
            raise SetupError(self._problem(error)) from None

    def _problem(self, error: Exception) -> str:
        # The libraries' own sentences can quote a credentials file or a token server's reply.
        return f"upstreams.{self._name}: couldn't get the cloud's credentials ({type(error).__name__})."

    def _sign(self, request: httpx.Request, body: bytes) -> dict[str, str]:
        self._found = self._found or self._find()
        return self._headers_for(request, body)

    async def authorize(self, request: httpx.Request, body: bytes) -> None:
        signing = asyncio.get_running_loop().run_in_executor(self._thread, self._sign, request, body)
        try:
            request.headers.update(await asyncio.wait_for(signing, self._timeout_s))
        except Exception as error:
            raise Failure("refused", "api_error", self._problem(error)) from None


class AwsSignature(_CloudCredentials):
    def __init__(
        self, name: str, headers: dict[str, str], secrets: list[str], timeout_s: float, config: UpstreamConfig
    ) -> None:
        super().__init__(name, headers, secrets, timeout_s)
        self._service = "bedrock-mantle" if config.endpoint == "mantle" else "bedrock"
        self._region = config.region

    def _find(self) -> Any:
        from botocore.exceptions import NoCredentialsError
        from botocore.session import Session

        session = Session()
        session.set_config_variable("region", self._region)
        if not (found := session.get_credentials()):
            raise NoCredentialsError
        return found

    def _headers_for(self, request: httpx.Request, body: bytes) -> dict[str, str]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        frozen = self._found.get_frozen_credentials()
        self._remember(frozen.access_key, frozen.token)
        signed = AWSRequest(request.method, str(request.url), dict(request.headers), body)
        SigV4Auth(frozen, self._service, str(self._region)).add_auth(signed)
        return dict(signed.headers.items())


class GoogleToken(_CloudCredentials):
    def _find(self) -> Any:
        import google.auth

        return google.auth.default(scopes=[_GOOGLE_SCOPE])[0]

    def _headers_for(self, request: httpx.Request, body: bytes) -> dict[str, str]:
        from google.auth.transport.requests import Request

        if not self._found.valid:
            self._found.refresh(partial(Request(), timeout=self._timeout_s))
            self._remember(self._found.token)
        return {"authorization": f"Bearer {self._found.token}"}


def credentials_for(name: str, config: UpstreamConfig, settings: Settings) -> Credentials:
    headers = {header: _secret(name, variable) for header, variable in config.headers_env.items()}
    # A server may quote a header whole, or only what follows a scheme such as "Bearer".
    secrets = [form for value in headers.values() for form in (value, value.split()[-1])]
    if (url := httpx.URL(config.url or "")).password:
        secrets += [url.password, basic_credentials(url).decode().split()[-1]]
    if config.key_env:
        secrets.append(key := _secret(name, config.key_env))
        auth = config.auth or _DEFAULT_AUTH.get(config.type, "bearer")
        headers |= {"authorization": f"Bearer {key}"} if auth == "bearer" else {auth: key}
        if config.type == "foundry" and config.auth is None:
            headers["api-key"] = key
    elif config.type == "bedrock":
        return AwsSignature(name, headers, secrets, settings.connect_timeout_s, config)
    elif config.type == "vertex":
        return GoogleToken(name, headers, secrets, settings.connect_timeout_s)
    return Credentials(headers, secrets)


def _secret(upstream: str, variable: str) -> str:
    """Like a setting, it comes from the environment or else from `.env`."""
    value = (
        os.environ.get(variable) or dotenv_values(".env", encoding="utf-8-sig").get(variable) or ""
    ).strip()
    if not value and variable == "ANTHROPIC_API_KEY":
        raise SetupError(f"{variable} must be set for the upstream {upstream}, or use `tidewire simulate`")
    if not value:
        # Someone who has put the key itself in `key_env` mustn't find it in the log.
        named = variable if variable.isupper() else "the variable that it names"
        raise SetupError(f"upstreams.{upstream}: {named} must be set")
    if not (value.isascii() and value.isprintable()):
        raise SetupError(f"upstreams.{upstream}: {variable} must hold only printable ASCII")
    return value
