"""What each type of upstream wants in place of Anthropic's own URL, headers and body. No I/O."""

from typing import NamedTuple
from urllib.parse import quote, urlsplit

from tidewire.protocol.jsonio import RawObject, dumps, loads
from tidewire_core.generation.plan import ApiHeaders
from tidewire_core.service.settings import ANTHROPIC_URL
from tidewire_core.service.upstreams import UpstreamConfig
from tidewire_worker.upstreams.chat_request import chat_request
from tidewire_worker.upstreams.chat_stream import ChatStream

_OPENAI_URL = "https://api.openai.com"
_VERTEX_VERSIONS = {"2023-06-01": "vertex-2023-10-16"}


class Outgoing(NamedTuple):
    """A request that only lacks its credentials."""

    method: str
    url: str
    headers: dict[str, str]
    body: bytes = b""
    translator: ChatStream | None = None  # for an answer that won't come as Messages events


class Anthropic:
    """The other dialects say how they differ from this one. A method returns None for what one lacks."""

    def __init__(self, config: UpstreamConfig) -> None:
        self.config = config
        self.base_url = self._base_url()

    def _base_url(self) -> str:
        return self.config.url or ANTHROPIC_URL

    def plain(self, method: str, path: str, api: ApiHeaders, body: bytes = b"") -> Outgoing:
        headers = {
            "anthropic-version": api.version,
            "anthropic-beta": api.beta,
            "anthropic-user-profile-id": api.user_profile_id,
        }
        return Outgoing(method, self.base_url + path, {name: v for name, v in headers.items() if v}, body)

    def with_own_model(self, model: str, body: bytes) -> bytes:
        """`body` asks for `model`. It is parsed only if this upstream has another name for that."""
        own = self.config.model_name(model)
        return body if own == model else _edited(body, model=own)

    def messages(self, model: str, api: ApiHeaders, body: bytes) -> Outgoing:
        return self._post("/v1/messages", model, api, body)

    def count_tokens(self, model: str, api: ApiHeaders, body: bytes) -> Outgoing | None:
        return self._post("/v1/messages/count_tokens", model, api, body)

    def models(self, suffix: str, api: ApiHeaders) -> Outgoing | None:
        """`suffix` is a query, or a slash and a model's name."""
        return self.plain("GET", f"/v1/models{suffix}", api)

    def _post(self, path: str, model: str, api: ApiHeaders, body: bytes) -> Outgoing:
        return self.plain("POST", path, api, self.with_own_model(model, body))


class _Cloud(Anthropic):
    def models(self, suffix: str, api: ApiHeaders) -> None:
        return None


class Bedrock(_Cloud):
    def _base_url(self) -> str:
        region = self.config.region
        hosts = {
            "mantle": f"bedrock-mantle.{region}.api.aws",
            "runtime": f"bedrock-runtime.{region}.amazonaws.com",
        }
        return _ending_in("/anthropic", self.config.url or f"https://{hosts[self.config.endpoint]}")

    def _post(self, path: str, model: str, api: ApiHeaders, body: bytes) -> Outgoing:
        if api.user_profile_id:
            body = _edited(body, user_profile_id=api.user_profile_id)
        return super()._post(path, model, ApiHeaders(api.version, api.beta), body)


class Foundry(_Cloud):
    def _base_url(self) -> str:
        return _ending_in(
            "/anthropic", self.config.url or f"https://{self.config.resource}.services.ai.azure.com"
        )


class Vertex(_Cloud):
    def _base_url(self) -> str:
        region = self.config.region or "global"
        if region == "global":
            host = "aiplatform.googleapis.com"
        elif region in ("us", "eu"):
            host = f"aiplatform.{region}.rep.googleapis.com"
        else:
            host = f"{region}-aiplatform.googleapis.com"
        root = _ending_in("/v1", self.config.url or f"https://{host}")
        return f"{root}/projects/{self.config.project}/locations/{region}/publishers/anthropic/models"

    def messages(self, model: str, api: ApiHeaders, body: bytes) -> Outgoing:
        # A caller chooses the model's name, which must not be able to choose the path.
        path = f"/{quote(self.config.model_name(model), safe='@', errors='replace')}:streamRawPredict"
        return self._predict(path, api, body, None)

    def count_tokens(self, model: str, api: ApiHeaders, body: bytes) -> Outgoing:
        return self._predict("/count-tokens:rawPredict", api, body, self.config.model_name(model))

    def _predict(self, path: str, api: ApiHeaders, body: bytes, model: str | None) -> Outgoing:
        """The version moves from its header to the body."""
        body = _edited(body, model=model, anthropic_version=_VERTEX_VERSIONS.get(api.version, api.version))
        return self.plain("POST", path, api._replace(version=""), body)


class OpenAi(_Cloud):
    def _base_url(self) -> str:
        return _ending_in("/v1", self.config.url or _OPENAI_URL)

    def messages(self, model: str, api: ApiHeaders, body: bytes) -> Outgoing:
        # OpenAI's newer models refuse `max_tokens`, and some other servers ignore its successor.
        is_openai = str(urlsplit(self.base_url).hostname).endswith((".openai.com", ".azure.com"))
        limit = self.config.max_tokens_field or ("max_completion_tokens" if is_openai else "max_tokens")
        chat = chat_request(loads(body), self.config.model_name(model), limit)
        return Outgoing("POST", f"{self.base_url}/chat/completions", {}, dumps(chat), ChatStream(chat))

    def count_tokens(self, model: str, api: ApiHeaders, body: bytes) -> None:
        return None


def dialect_for(config: UpstreamConfig) -> Anthropic:
    dialects = {
        "anthropic": Anthropic,
        "bedrock": Bedrock,
        "vertex": Vertex,
        "foundry": Foundry,
        "openai": OpenAi,
    }
    return dialects[config.type](config)


def _ending_in(path: str, url: str) -> str:
    """The providers' own SDKs take a base URL with this path, so people give it both ways."""
    return url.removesuffix(path) + path


def _edited(body: bytes, **fields: str | None) -> bytes:
    """Set these fields, or remove those that are None. The rest of the body stays exactly as it is."""
    request = RawObject(body.decode())
    for name, value in fields.items():
        if value is None:
            request.discard(name)
        else:
            request.set(name, value)
    return request.encode()
