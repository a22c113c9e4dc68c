"""Viewer tokens: signed, so that any server can read one without asking Redis."""

import hashlib
import time
from functools import lru_cache
from typing import Literal, NamedTuple, Self

import jwt
from jwt.algorithms import HMACAlgorithm

from tidewire.errors import TidewireError
from tidewire.protocol.jsonio import Json, dumps, loads
from tidewire_core.generation.plan import Plan
from tidewire_core.generation.views import EVERYTHING, Sight, View
from tidewire_core.service.settings import DAY, Settings, split_list

MAX_TOKEN_CHARS = 8192
# No token outlives this, so a revocation needn't either.
LONGEST_LIFE_S = 400 * DAY

Kind = Literal["subject", "generation", "conversation"]  # what tokens can be revoked by


def mark_of(tenant: str, kind: Kind, name: str) -> str:
    """Tokens and revocations hold this digest, so that neither keeps or reveals the name."""
    return hashlib.sha256(f"{tenant}\n{kind}\n{name}".encode()).hexdigest()[:24]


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
    issued: int = 0  # an order from its shard; a token with none counts as older than every revocation
    subject: str | None = None  # the mark of whoever holds it
    within: str | None = None  # the mark of its generation's conversation
    marks: tuple[str, ...] = ()  # all that it can be revoked by

    def marked(self, subject: str | None, within: str | None) -> Self:
        """The arguments are marks, not names."""
        if self.generation:
            own = mark_of(self.tenant, "generation", self.generation)
        else:
            own = mark_of(self.tenant, "conversation", self.conversation or "")
        return self._replace(
            subject=subject, within=within, marks=tuple(filter(None, (own, subject, within)))
        )

    def held_by(self, subject: str | None, conversation: str | None) -> Self:
        """Name the holder of a new token, and the conversation that its generation is in."""
        return self.marked(
            subject and mark_of(self.tenant, "subject", subject),
            conversation and mark_of(self.tenant, "conversation", conversation),
        )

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


def revoked() -> TidewireError:
    return TidewireError("authentication_error", "The token has been revoked.")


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
        claims = {"aud": self._audience, **_claims_of(grant)}
        return self._signer.encode(dumps(claims), self._secrets[0], "HS256")

    def verify(self, token: str) -> Grant:
        """This doesn't say whether it has been revoked: the hub does."""
        grant = self._decode_cached(token) if len(token) <= MAX_TOKEN_CHARS and token.isascii() else None
        if grant is None:
            raise TidewireError("authentication_error", "The key or token isn't valid for this server.")
        now = time.time()
        if grant.has_expired(now) or 0 < grant.issued < (now - LONGEST_LIFE_S) * 1e6:
            raise expired()
        return grant

    def _decode(self, token: str) -> Grant | None:
        for secret in self._secrets:
            try:
                claims = loads(self._signer.decode(token, secret, ["HS256"]))
            except jwt.InvalidTokenError:
                continue
            if claims.get("aud") == self._audience and "grant" in claims:
                return _grant_of(claims)
        return None


def _claims_of(grant: Grant) -> Json:
    claims = {
        "grant": [grant.tenant, grant.generation, grant.conversation, grant.can_cancel, grant.view],
        "can_respond": grant.can_respond,
        "can_list": grant.can_list,
        "exp": grant.expires,
        "order": grant.issued,
        "sub": grant.subject,
        "in": grant.within,
    }
    return {name: value for name, value in claims.items() if value}


def _grant_of(claims: Json) -> Grant:
    tenant, generation, conversation, can_cancel, view = claims["grant"]
    grant = Grant(
        tenant,
        generation,
        conversation,
        can_cancel,
        view,
        can_respond=claims.get("can_respond", False),
        can_list=claims.get("can_list", False),
        expires=claims.get("exp"),
        issued=claims.get("order", 0),
    )
    return grant.marked(claims.get("sub"), claims.get("in"))
