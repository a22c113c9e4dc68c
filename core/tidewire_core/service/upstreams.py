"""The file that TIDEWIRE_UPSTREAMS names: where requests go, for which tenant, and at what price.

It holds the names of the variables that hold keys, never a key, so every service may read it.
"""

import re
import tomllib
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, StringConstraints, ValidationError, model_validator

from tidewire.errors import InvalidRequest, SetupError, TidewireError
from tidewire_core.generation.options import Strict, describe
from tidewire_core.service.settings import ANTHROPIC_URL, Settings

ANY = "*"

_KEY_HEADERS = ("authorization", "proxy-authorization", "x-api-key", "api-key")
_MANAGED_HEADERS = (
    "host",
    "content-length",
    "content-type",
    "transfer-encoding",
    "connection",
    "accept-encoding",
)
# For each type: the fields that only it takes, and those that it needs.
_OWN_FIELDS = {
    "anthropic": {"batches"},
    "bedrock": {"region", "endpoint"},
    "vertex": {"region", "project"},
    "foundry": {"resource"},
    "openai": {"max_tokens_field"},
}
_NEEDED_FIELDS = {"bedrock": ("region",), "vertex": ("project",), "foundry": ("key_env",)}


def _text(pattern: str, rule: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text := text.strip(), re.ASCII):
            raise ValueError(f"must be {rule}")
        return text

    return AfterValidator(check)


def _base_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must start with http:// or https:// and a host")
    if parts.username or parts.password or parts.query or parts.fragment:
        raise ValueError("must have no password or query; name secrets with key_env or headers_env")
    return url.rstrip("/")


def _settable(header: str) -> str:
    if header.lower() in _MANAGED_HEADERS:
        raise ValueError("is set by Tidewire")
    return header.lower()


Label = Annotated[str, _text(r"[\w.-]{1,64}", "1 to 64 letters, digits and _ . -")]
Tenant = Annotated[str, _text(r"\*|[\w.-]{1,64}", 'the name of a tenant, or "*"')]
Variable = Annotated[str, _text(r"[A-Za-z_]\w*", "the name of an environment variable, not its value")]
HeaderName = Annotated[str, _text(r"[\w-]+", "a header's name"), AfterValidator(_settable)]
HeaderValue = Annotated[str, _text(r"[ -~]+", "printable ASCII")]
ModelName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2048)]
Dollars = Annotated[Decimal, Field(ge=0, le=1_000_000, strict=False)]


class UpstreamConfig(Strict):
    type: Literal["anthropic", "bedrock", "vertex", "foundry", "openai"]
    url: Annotated[str, _text(r"[!-~]+", "a URL"), AfterValidator(_base_url)] | None = None
    key_env: Variable | None = None
    auth: Literal["x-api-key", "api-key", "bearer"] | None = None
    headers: dict[HeaderName, HeaderValue] = Field(default={})
    headers_env: dict[HeaderName, Variable] = Field(default={})
    models: dict[ModelName, ModelName] = Field(default={})
    batches: bool = True
    region: Label | None = None
    endpoint: Literal["mantle", "runtime"] = "mantle"
    project: Annotated[str, _text(r"[\w.:-]{1,128}", "a project's id")] | None = None
    resource: Label | None = None
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        foreign = set().union(*_OWN_FIELDS.values()) - _OWN_FIELDS[self.type]
        if misplaced := self.model_fields_set & foreign:
            raise ValueError(f"the type {self.type} takes no {min(misplaced)}")
        for name in _NEEDED_FIELDS.get(self.type, ()):
            if getattr(self, name) is None:
                raise ValueError(f"the type {self.type} needs {name}")
        if self.type == "foundry" and not (self.resource or self.url):
            raise ValueError("the type foundry needs resource or url")
        if self.type in ("anthropic", "openai") and not (self.key_env or self.url):
            raise ValueError("needs key_env, or the url of a server that takes no key")
        if secret := self.headers.keys() & _KEY_HEADERS:
            raise ValueError(
                f"headers.{min(secret)} is a secret; name its variable in key_env or headers_env"
            )
        return self

    @property
    def has_batches(self) -> bool:
        return self.type == "anthropic" and self.batches

    def model_name(self, asked: str) -> str:
        """What this upstream calls the model that a request names."""
        return self.models.get(asked) or self.models.get(ANY, asked)


class Price(Strict):
    """Dollars for a million tokens, or for a thousand searches."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None
    cache_write_1h: Dollars | None = None
    web_search: Dollars | None = None


class UpstreamsFile(Strict):
    upstreams: dict[Label, UpstreamConfig] = Field(default={})
    tenants: dict[Tenant, Annotated[list[Label], Field(min_length=1)]] = Field(default={})
    prices: dict[ModelName, Price] = Field(default={})

    @model_validator(mode="after")
    def _lists_name_upstreams(self) -> Self:
        for tenant, names in self.tenants.items():
            if unknown := set(names) - self.upstreams.keys():
                raise ValueError(f"tenants.{tenant}: there is no [upstreams.{min(unknown)}]")
            if len(set(names)) < len(names):
                raise ValueError(f"tenants.{tenant}: lists an upstream twice")
        return self

    @property
    def routing(self) -> dict[str, list[str]]:
        """Each tenant's upstreams in order, with "*" for any other tenant. No table means all of them."""
        return self.tenants or {ANY: list(self.upstreams)}

    def names_for(self, tenant: str) -> list[str]:
        """Raises if the tenant may use none."""
        if names := self.routing.get(tenant) or self.routing.get(ANY):
            return names
        raise TidewireError(
            "permission_error",
            f"The tenant {tenant} has no upstream. Add it to [tenants] in TIDEWIRE_UPSTREAMS.",
        )

    def batch_upstream_for(self, tenant: str) -> str:
        """The name of the first upstream in the tenant's list that has batches. Raises if none has."""
        for name in self.names_for(tenant):
            if self.upstreams[name].has_batches:
                return name
        raise InvalidRequest(
            "priority: none of this tenant's upstreams takes batches. Use background, not batch."
        )


def load_upstreams(settings: Settings) -> UpstreamsFile:
    """Where there is no file, or it holds only prices, the plain settings describe the upstreams."""
    file = _read(settings.upstreams) if settings.upstreams else UpstreamsFile()
    return file if file.upstreams else file.model_copy(update={"upstreams": _from_settings(settings)})


def _read(path: Path) -> UpstreamsFile:
    try:
        return UpstreamsFile.model_validate(tomllib.loads(path.read_text("utf-8-sig"), parse_float=Decimal))
    except OSError as error:
        problem = f"it can't be read: {error.strerror}"
    except UnicodeDecodeError:
        problem = "it isn't UTF-8; save it again in that encoding"
    except tomllib.TOMLDecodeError as error:
        problem = f"it isn't TOML: {error}"
    except ValidationError as error:
        problem = describe(error.errors())
    raise SetupError(f"TIDEWIRE_UPSTREAMS ({path}): {problem}")


def _from_settings(settings: Settings) -> dict[str, UpstreamConfig]:
    def plain(url: str, key_env: str | None) -> UpstreamConfig:
        # The settings have checked this URL, and unlike the file they may hold a password in it.
        return UpstreamConfig.model_construct(type="anthropic", url=url, key_env=key_env)

    needs_key = settings.upstream_key or settings.upstream_url == ANTHROPIC_URL
    upstreams = {"primary": plain(settings.upstream_url, "ANTHROPIC_API_KEY" if needs_key else None)}
    if settings.fallback_upstream_url:
        key_env = "TIDEWIRE_FALLBACK_UPSTREAM_KEY" if settings.fallback_upstream_key else None
        upstreams["fallback"] = plain(settings.fallback_upstream_url, key_env)
    return upstreams
