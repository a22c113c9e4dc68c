"""What a charge costs, and the most that a request should cost."""

import math
import time
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tidewire.protocol.jsonio import Json
from tidewire_core.generation import estimates
from tidewire_core.generation.charges import Charge
from tidewire_core.generation.options import Options
from tidewire_core.service.settings import Settings
from tidewire_core.service.upstreams import UpstreamsFile, load_upstreams

if TYPE_CHECKING:
    from tidewire_core.service.price_list import Tariff

_MOST_OUTPUT_TOKENS = 10**9
_MOST_RESERVED = 2**52  # Lua holds whole numbers exactly up to twice this
_MOST_MODELS_NAMED = 16  # in a request's own fallbacks and tools
_REMEMBERED = 4096
_TIER_STEP = 10_000  # tokens; rates are looked up for prompts of a multiple of this size
_MILLION = 1_000_000


class Reservation(NamedTuple):
    tokens: int = 0
    nanodollars: int = 0
    unpriced: str | None = None  # a model that may serve the request and has no price


class Prices:
    """The price list takes a tenth of a second to load, so it is loaded at its first use."""

    def __init__(self, file: UpstreamsFile) -> None:
        self._file = file
        # A price can depend on the date and the time of day, so each is remembered for its minute.
        self._price = lru_cache(_REMEMBERED)(self._look_up_price)
        self._rates = lru_cache(_REMEMBERED)(self._look_up_rates)

    def priced(self, charge: Charge, upstream: str) -> Charge:
        """The charge with its cost at today's prices, under the name of the model that really ran."""
        cost = self._cost(charge, upstream, _minute()) if charge.billed and charge.tokens else 0
        return replace(charge, model=self._billed_name(upstream, charge.model), cost=cost)

    def reserve(self, tenant: str, request: Json, options: Options, earlier_tokens: int = 0) -> Reservation:
        """Enough for one request on the dearest of its routes. `earlier_tokens` are the turns it follows."""
        if not (options.customer or options.group):
            return Reservation()
        prompt, batch = estimates.of_prompt(request), options.priority == "batch"
        most_input = min(_with_margin(prompt.tokens) + earlier_tokens, estimates.MOST_INPUT_TOKENS)
        most_output = min(request["max_tokens"], _MOST_OUTPUT_TOKENS)
        # A long prompt can raise the price of every token, so rates come from a sample of about its size.
        sample = _writing_cache(
            prompt.cache_ttl,
            (most_input // _TIER_STEP + 1) * _TIER_STEP,
            batch=batch,
            fast=request.get("speed") == "fast",
            us_only=request.get("inference_geo") == "us",
        )
        dearest, unpriced = 0, None
        for upstream in [self._file.batch_upstream_for(tenant)] if batch else self._file.names_for(tenant):
            for model in _models_of(request, options):
                if rates := self._rates(sample, upstream, model, _minute()):
                    dearest = max(dearest, math.ceil(most_input * rates[0] + most_output * rates[1]))
                else:
                    unpriced = unpriced or self._billed_name(upstream, model)
        return Reservation(most_input + most_output, min(dearest, _MOST_RESERVED), unpriced)

    def _billed_name(self, upstream: str, model: str) -> str:
        config = self._file.upstreams.get(upstream)
        return config.model_name(model) if config and config.type == "openai" else model

    def _cost(self, charge: Charge, upstream: str, minute: int) -> int | None:
        from tidewire_core.service import price_list

        price = self._price(upstream, charge.model, charge.batch, charge.fast, minute)
        return None if price is None else price_list.cost(price, charge)

    def _look_up_price(
        self, upstream: str, model: str, batch: bool, fast: bool, minute: int
    ) -> "Tariff | None":
        from tidewire_core.service import price_list

        if (config := self._file.upstreams.get(upstream)) is None:
            return None
        kind = {"processing": "batch"} if batch else {"speed": "fast"} if fast else {}
        return price_list.find(
            self._file.prices, config, model, kind, datetime.fromtimestamp(minute * 60, UTC)
        )

    def _look_up_rates(
        self, sample: Charge, upstream: str, model: str, minute: int
    ) -> tuple[float, float] | None:
        """Nanodollars for a token of input and for one of output, in a prompt like the sample."""
        reading = self._cost(replace(sample, model=model), upstream, minute)
        answering = self._cost(replace(sample, model=model, output_tokens=_MILLION), upstream, minute)
        if reading is None or answering is None:
            return None
        return reading / sample.prompt_tokens, (answering - reading) / _MILLION


def _with_margin(estimate: int) -> int:
    """A budget holds only if reservations err high. The API frames every prompt with a few tokens, too."""
    return estimate + estimate // 10 + 50


def _minute() -> int:
    return int(time.time() // 60)


def _writing_cache(ttl: str | None, tokens: int, *, batch: bool, fast: bool, us_only: bool) -> Charge:
    """A prompt at its dearest: if it asks to be cached, all of it is written to the cache."""
    return Charge(
        "",
        input_tokens=0 if ttl else tokens,
        cache_creation_input_tokens=tokens if ttl else 0,
        cache_creation_1h_input_tokens=tokens if ttl == "1h" else 0,
        batch=batch,
        fast=fast,
        us_only=us_only,
    )


def _models_of(request: Json, options: Options) -> list[str]:
    """Every model that the request may run: its own, ours to fall back on, upstream's, and advisors."""
    named = [
        entry["model"][:256]
        for entries in (request.get("fallbacks"), request.get("tools"))
        if isinstance(entries, list)
        for entry in entries
        if isinstance(entry, dict) and isinstance(entry.get("model"), str) and entry["model"].isprintable()
    ]
    return [request["model"].strip(), *options.fallback_models, *named[:_MOST_MODELS_NAMED]]


_loaded: dict[tuple[Path | None, str | None], Prices] = {}


def prices_of(settings: Settings) -> Prices:
    """The file is read once in each process."""
    key = (settings.upstreams, settings.fallback_upstream_url)
    if key not in _loaded:
        _loaded[key] = Prices(load_upstreams(settings))
    return _loaded[key]
