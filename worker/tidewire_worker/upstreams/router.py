"""The upstreams of this worker, and which of them a generation may use."""

import re
import time
from collections.abc import Mapping

from tidewire_core.generation.plan import ApiHeaders, Plan, Route
from tidewire_core.service.settings import Settings
from tidewire_core.service.upstreams import UpstreamConfig, load_upstreams
from tidewire_core.store.life.commits import Allowance
from tidewire_worker.http.transport import Transport
from tidewire_worker.upstreams.call import Call
from tidewire_worker.upstreams.credentials import credentials_for
from tidewire_worker.upstreams.dialects import Outgoing, dialect_for

_COUNT = re.compile(r"[0-9]{1,12}")


def check_upstreams(settings: Settings) -> None:
    """Stop a worker's start-up if the file is bad, or a key or a cloud's credentials can't be found."""
    for name, config in load_upstreams(settings).upstreams.items():
        credentials_for(name, config, settings).check()


class Upstream:
    """One entry of the file, with its credentials."""

    def __init__(self, name: str, config: UpstreamConfig, settings: Settings, transport: Transport) -> None:
        self.name = name
        self.config = config
        self.dialect = dialect_for(config)
        self.credentials = credentials_for(name, config, settings)
        self._transport = transport
        self._connect_timeout_s = settings.connect_timeout_s

    def call(self, outgoing: Outgoing, model: str = "") -> Call:
        headers = outgoing.headers | self.config.headers
        if "anthropic-beta" in outgoing.headers.keys() & self.config.headers.keys():
            betas = f"{outgoing.headers['anthropic-beta']},{headers['anthropic-beta']}".split(",")
            headers["anthropic-beta"] = ",".join(dict.fromkeys(beta.strip() for beta in betas))
        outgoing = outgoing._replace(headers=headers)
        return Call(self._transport, self.credentials, outgoing, self._connect_timeout_s, model)


class Router:
    """A route's credential is the name of its upstream."""

    def __init__(self, settings: Settings) -> None:
        self.file = load_upstreams(settings)
        self.routing = self.file.routing
        self._transport = Transport()
        self._reported: set[Route] = set()  # the routes whose allowance has been reported in this second
        self._second = 0
        self.upstreams = {
            name: Upstream(name, config, settings, self._transport)
            for name, config in self.file.upstreams.items()
        }

    def routes(self, plan: Plan) -> list[Route]:
        """In the order in which to try them. Raises a TidewireError if the tenant has no upstream."""
        return [Route(name, model) for name in self.file.names_for(plan.tenant) for model in plan.models]

    def is_last_resort(self, route: Route) -> bool:
        """Whether it leads to another provider's model, which can't go on with text that Claude began."""
        return self.file.upstreams[route.credential].type == "openai"

    def prepare(self, route: Route, headers: ApiHeaders, body: bytes) -> Call:
        """`body` asks for the route's model. Raises an `unfit` Failure if the route can't carry it."""
        upstream = self.upstreams[route.credential]
        outgoing = upstream.dialect.messages(route.model, headers, body)
        return upstream.call(outgoing, upstream.config.model_name(route.model))

    def allowance_in(self, route: Route, headers: Mapping[str, str]) -> Allowance | None:
        """What a response says of the route's limit, for the fleet's pace. Once a second is enough."""
        if (second := int(time.monotonic())) != self._second:
            self._second, self._reported = second, set()
        if route in self._reported:
            return None
        counts = [headers.get(f"anthropic-ratelimit-requests-{name}", "") for name in ("limit", "remaining")]
        if not all(_COUNT.fullmatch(count) for count in counts) or not int(counts[0]):
            return None
        self._reported.add(route)
        return Allowance(route, per_minute=int(counts[0]), remaining=int(counts[1]))

    async def close(self) -> None:
        await self._transport.aclose()
