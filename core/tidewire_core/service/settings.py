"""Settings, from the environment or a `.env` file in the working directory."""

import base64
import difflib
import os
import re
from functools import cached_property
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from dotenv import dotenv_values
from pydantic import AfterValidator, Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from tidewire.errors import SetupError

ANTHROPIC_URL = "https://api.anthropic.com"
MIN_SECRET = 32
MIB = 1024 * 1024
DAY = 86_400

_MAKE_ONE = "make one with: python3 -c 'import secrets; print(secrets.token_urlsafe(32))'"


def split_list(text: str) -> list[str]:
    return [item for part in text.split(",") if (item := part.strip())]


def _url(*schemes: str) -> AfterValidator:
    def check(url: str) -> str:
        if url and urlsplit(url).scheme not in schemes:
            raise ValueError("must start with " + " or ".join(f"{scheme}://" for scheme in schemes))
        return url.rstrip("/")

    return AfterValidator(check)


def _database_url(url: str) -> str:
    if url and not url.startswith(("sqlite:///", "postgresql://", "postgres://")):
        raise ValueError("must start with sqlite:/// or postgresql://")
    return url


def _tenants(text: str) -> dict[str, str]:
    tenants: dict[str, str] = {}
    for number, pair in enumerate(split_list(text), 1):
        tenant, _, key = (part.strip() for part in pair.partition(":"))
        if not re.fullmatch(r"[\w.-]{1,64}", tenant, re.ASCII) or not key:
            raise ValueError(f"entry {number} must be tenant:key, the tenant in letters, digits and _ . -")
        if not re.fullmatch(rf"[!-~]{{{MIN_SECRET},}}", key):
            raise ValueError(f"the key in entry {number} needs {MIN_SECRET} or more visible ASCII characters")
        if tenants.setdefault(key, tenant) != tenant:
            raise ValueError(f"entry {number} gives one key to two tenants")
    return tenants


_SINGLE_REDIS = ("redis", "rediss", "sentinel", "sentinels")

RedisUrl = Annotated[str, _url(*_SINGLE_REDIS, "redis+cluster", "rediss+cluster")]
BrokerUrl = Annotated[str, _url(*_SINGLE_REDIS, "amqp", "amqps")]
HttpUrl = Annotated[str, _url("http", "https")]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Count = Annotated[int, Field(gt=0)]
HeaderValue = Annotated[str, Field(pattern=r"^[!-~]*$")]


class Settings(BaseSettings):
    """`docs/reference/settings.md` explains each of these."""

    model_config = SettingsConfigDict(
        env_prefix="TIDEWIRE_",
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
        str_strip_whitespace=True,
    )

    redis_url: RedisUrl = Field(default="redis://127.0.0.1:6379/0", repr=False)
    broker_url: BrokerUrl = Field(default="", repr=False)
    database_url: Annotated[str, AfterValidator(_database_url)] = Field(default="", repr=False)
    prefix: str = Field(default="tidewire", pattern=r"^[A-Za-z0-9_.:-]{1,64}$")
    api_keys: str = Field(default="", repr=False)
    secret: str = Field(default="", repr=False)
    extra_secrets: str = Field(default="", repr=False)
    ws_url: Annotated[str, _url("ws", "wss")] = "ws://127.0.0.1:8001"
    public_url: HttpUrl = ""
    log_level: str = Field(default="info", pattern=r"(?i)^(debug|info|warning|error)$")

    url: HttpUrl = ""
    api_key: HeaderValue = Field(default="", repr=False)

    upstreams: Path | None = None
    upstream_url: HttpUrl = ANTHROPIC_URL
    upstream_key: HeaderValue = Field(default="", validation_alias="ANTHROPIC_API_KEY", repr=False)
    fallback_upstream_url: HttpUrl = ""
    fallback_upstream_key: HeaderValue = Field(default="", repr=False)

    window_ms: int = Field(default=100, ge=100, le=200)
    shutdown_grace_s: float = Field(default=120, ge=0, allow_inf_nan=False)
    connect_timeout_s: Seconds = 10
    silence_timeout_s: Seconds = 300
    attempt_timeout_s: Seconds = 3900
    retry_budget_s: Seconds = 60
    background_retry_budget_s: Seconds = 3600
    retention_s: float = Field(default=7 * DAY, ge=1, le=365 * DAY)
    log_retention_s: Seconds = 300
    batch_gather_s: Seconds = 5

    webhook_secret: str = Field(default="", repr=False)
    webhook_allow_hosts: str = ""
    tools: str = ""
    http_tools: Path | None = None
    tool_tenants: str = ""
    tool_threads: Count = 32
    tool_timeout_s: Seconds = 60
    max_turns: Count = 25

    max_body_bytes: Count = 32 * MIB
    max_body_bytes_in_flight: Count = 128 * MIB
    max_output_bytes: Count = 32 * MIB
    max_prompt_bytes_held: Count = 1024 * MIB
    max_viewers: Count = 50_000
    max_subscriptions: Count = 1000
    handshake_timeout_s: Seconds = 10
    token_timeout_s: Seconds = 30
    stall_timeout_s: Seconds = 60
    keepalive_s: Seconds = 15

    @field_validator("api_keys")
    @classmethod
    def _keys_parse(cls, text: str) -> str:
        _tenants(text)
        return text

    @field_validator("secret")
    @classmethod
    def _long_enough(cls, secret: str) -> str:
        if 0 < len(secret) < MIN_SECRET:
            raise ValueError(f"needs {MIN_SECRET} characters or more; {_MAKE_ONE}")
        return secret

    @field_validator("extra_secrets")
    @classmethod
    def _each_long_enough(cls, text: str) -> str:
        return ",".join(map(cls._long_enough, split_list(text)))

    @field_validator("webhook_secret")
    @classmethod
    def _standard_form(cls, text: str) -> str:
        for secret in split_list(text):
            encoded = re.fullmatch(r"whsec_([A-Za-z0-9+/]{32,})={0,2}", secret)
            if not encoded or not base64.b64decode(encoded[1] + "=="):
                raise ValueError("must be whsec_ and then 24 or more random bytes in base64")
        return text

    @cached_property
    def tenant_of_key(self) -> dict[str, str]:
        return _tenants(self.api_keys)

    def require(self, *names: str) -> None:
        if missing := [f"TIDEWIRE_{name.upper()}" for name in names if not getattr(self, name)]:
            raise SetupError(f"{' and '.join(missing)} must be set; {_MAKE_ONE}")


def unknown_names() -> list[str]:
    """The TIDEWIRE_ names in the environment or `.env` that are no setting, with what was probably meant."""
    known = {
        f"TIDEWIRE_{name.upper()}"
        for name, field in Settings.model_fields.items()
        if not field.validation_alias
    }
    known |= {"TIDEWIRE_LISTEN"}  # the compose file reads this one
    given = {name.upper() for name in (*os.environ, *dotenv_values(".env", encoding="utf-8-sig"))}
    found = []
    for name in sorted(name for name in given - known if name.startswith("TIDEWIRE_")):
        meant = difflib.get_close_matches(name, known, n=1, cutoff=0.8)
        found.append(f"{name} (did you mean {meant[0]}?)" if meant else name)
    return found


def load_settings() -> Settings:
    try:
        return Settings()
    except UnicodeDecodeError:
        raise SetupError(".env isn't UTF-8; save it again in that encoding") from None
    except ValidationError as error:
        lines = []
        for problem in error.errors():
            name = str(problem["loc"][0])
            name = name if name.isupper() else f"TIDEWIRE_{name.upper()}"
            lines.append(f"{name}: {problem['msg'].removeprefix('Value error, ')}")
        raise SetupError("\n".join(lines)) from None
