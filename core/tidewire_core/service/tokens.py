"""Viewer tokens: signed, so that any server can check one without asking Redis."""

import time
from functools import lru_cache
from typing import NamedTuple

import jwt
from jwt.algorithms import HMACAlgorithm

from tidewire.errors import TidewireError
from tidewire.protocol.jsonio import dumps, loads
from tidewire_core.generation.plan import Plan
from tidewire_core.generation.views import EVERYTHING, Sight, View
from tidewire_core.service.settings import Settings, split_list

MAX_TOKEN_CHARS = 8192


class Grant(NamedTuple):
    """What a token allows. It names a generation or a conversation."""

    tenant: str
    generation: str | None = None
    conversation: str | None = None
    can_cancel: bool = False
    view: View = "full"
    can_respond: bool = False
    can_list: bool = False
    expires: float | None = None

    def has_expired(self, now: float) -> bool:
        return self.expires is not None and self.expires <= now


def sight_of(grant: Grant | None) -> Sight:
    """None stands for an API key."""
    return Sight(grant.view, judges_calls=grant.can_respond) if grant else EVERYTHING


def covers(grant: Grant, id: str, plan: Plan) -> bool:
    if grant.tenant != plan.tenant:
        return False
    return grant.generation == id if grant.generation else grant.conversation == plan.conversation


def expired() -> TidewireError:
    return TidewireError("authentication_error", "The token has expired; get a new one.")


def not_allowed(action: str) -> TidewireError:
    return TidewireError("permission_error", f"This token doesn't allow {action}.")


class _SharedSecret(HMACAlgorithm):
    """HS256, registered as a custom algorithm.

    PyJWT's own checks at each use that the key isn't a public key, which costs more than the signature. That
    guards programs which accept several algorithms, and this one accepts only HS256.
    """

    def prepare_key(self, key: str | bytes) -> bytes:
        return key.encode() if isinstance(key, str) else key


class Tokens:
    def __init__(self, settings: Settings) -> None:
        self._secrets = [settings.secret, *split_list(settings.extra_secrets)]
        self._audience = settings.prefix
        self._signer = jwt.PyJWS(algorithms=[])
        self._signer.register_algorithm("HS256", _SharedSecret(HMACAlgorithm.SHA256))
        # Thousands of viewers may share one token, and they arrive together after a restart.
        self._decode_cached = lru_cache(maxsize=256)(self._decode)

    def mint(self, grant: Grant) -> str:
        claims = {
            "aud": self._audience,
            "grant": [grant.tenant, grant.generation, grant.conversation, grant.can_cancel, grant.view],
            "can_respond": grant.can_respond,
            "can_list": grant.can_list,
            "exp": grant.expires,
        }
        return self._signer.encode(
            dumps({name: value for name, value in claims.items() if value}), self._secrets[0], "HS256"
        )

    def verify(self, token: str) -> Grant:
        grant = self._decode_cached(token) if len(token) <= MAX_TOKEN_CHARS and token.isascii() else None
        if grant is None:
            raise TidewireError("authentication_error", "The key or token isn't valid for this server.")
        if grant.has_expired(time.time()):
            raise expired()
        return grant

    def _decode(self, token: str) -> Grant | None:
        for secret in self._secrets:
            try:
                claims = loads(self._signer.decode(token, secret, ["HS256"]))
            except jwt.InvalidTokenError:
                continue
            if claims.get("aud") == self._audience and "grant" in claims:
                tenant, generation, conversation, can_cancel, view = claims["grant"]
                can_respond, can_list = claims.get("can_respond", False), claims.get("can_list", False)
                return Grant(
                    tenant,
                    generation,
                    conversation,
                    can_cancel,
                    view,
                    can_respond,
                    can_list,
                    claims.get("exp"),
                )
        return None
