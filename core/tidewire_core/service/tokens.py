"""Viewer tokens: signed, so that any server can check one without asking Redis."""

import time
from functools import cache, lru_cache
from typing import NamedTuple

import jwt
from jwt.algorithms import HMACAlgorithm

from tidewire.errors import TidewireError
from tidewire.protocol.jsonio import dumps, loads
from tidewire_core.generation.plan import Plan
from tidewire_core.generation.views import View
from tidewire_core.service.settings import Settings, split_list

MAX_TOKEN_CHARS = 8192


class Grant(NamedTuple):
    """What a token allows. It names a generation or a conversation."""

    tenant: str
    generation: str | None = None
    conversation: str | None = None
    can_cancel: bool = False
    view: View = "full"
    expires: float | None = None


def covers(grant: Grant, id: str, plan: Plan) -> bool:
    if grant.tenant != plan.tenant:
        return False
    return grant.generation == id if grant.generation else grant.conversation == plan.conversation


def expired() -> TidewireError:
    return TidewireError("authentication_error", "The token has expired; get a new one.")


def not_allowed(action: str) -> TidewireError:
    return TidewireError("permission_error", f"This token doesn't allow {action}.")


class _Hs256(HMACAlgorithm):
    """PyJWT vets the secret at each use, which costs more than the signature."""

    def __init__(self) -> None:
        super().__init__(self.SHA256)
        self.prepare_key = cache(super().prepare_key)  # type: ignore[method-assign]


class Tokens:
    def __init__(self, settings: Settings) -> None:
        self._secrets = [settings.secret, *split_list(settings.extra_secrets)]
        self._audience = settings.prefix
        self._signer = jwt.PyJWS(algorithms=[])
        self._signer.register_algorithm("HS256", _Hs256())
        # Thousands of viewers may share one token, and they arrive together after a restart.
        self._decode_cached = lru_cache(maxsize=256)(self._decode)

    def mint(self, grant: Grant) -> str:
        claims = {"aud": self._audience, "grant": grant[:-1], "exp": grant.expires}
        return self._signer.encode(
            dumps({name: value for name, value in claims.items() if value}), self._secrets[0], "HS256"
        )

    def verify(self, token: str) -> Grant:
        grant = self._decode_cached(token) if len(token) <= MAX_TOKEN_CHARS and token.isascii() else None
        if grant is None:
            raise TidewireError("authentication_error", "The key or token isn't valid for this server.")
        if grant.expires is not None and grant.expires <= time.time():
            raise expired()
        return grant

    def _decode(self, token: str) -> Grant | None:
        for secret in self._secrets:
            try:
                claims = loads(self._signer.decode(token, secret, ["HS256"]))
            except jwt.InvalidTokenError:
                continue
            if claims.get("aud") == self._audience and "grant" in claims:
                return Grant._make([*claims["grant"], claims.get("exp")])
        return None
