"""One model's price on one upstream: from the upstreams file, or else from the genai-prices package.

Only the prices that come with the installed package are used. Nothing is fetched.
"""

import re
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from genai_prices import Usage
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice

from tidewire_core.generation.charges import Charge, nanodollars
from tidewire_core.service.upstreams import Price, UpstreamConfig

# Foundry bills Claude at Anthropic's own prices.
_PROVIDERS = {"anthropic": "anthropic", "foundry": "anthropic", "bedrock": "aws", "vertex": "google"}
# Anthropic's US-only inference and Vertex's regional endpoints cost a tenth more, which the package omits.
_REGIONAL_PREMIUM = Decimal("1.1")
_BEFORE_REGIONAL_PREMIUM = re.compile(r"claude-(3|(opus|sonnet)-4(-[01])?($|@|-\d{8}))")


class Tariff(NamedTuple):
    price: ModelPrice
    factor: Decimal = Decimal(1)  # multiplies the price of tokens, but not that of searches


def find(
    overrides: dict[str, Price], upstream: UpstreamConfig, model: str, kind: dict[str, str], when: datetime
) -> Tariff | None:
    """`model` is the name in the request. `kind` picks the price of a batch or of fast mode."""
    # A deployment or a gateway may call Claude by any name, but another provider's model isn't Claude.
    names = [upstream.model_name(model)] + ([] if upstream.type == "openai" else [model])
    listed = next(filter(None, (_listed(upstream, name) for name in names)), None)
    if override := next((overrides[name] for name in names if name in overrides), None):
        price = _from_override(override, batch=kind.get("processing") == "batch")
        return Tariff(price, _fast_factor(listed, when)) if listed and "speed" in kind else Tariff(price)
    if listed is None or (price := listed.get_prices(when, kind)).input_mtok is None:
        return None
    on_regional_vertex = upstream.type == "vertex" and upstream.region not in (None, "global")
    if on_regional_vertex and not _BEFORE_REGIONAL_PREMIUM.match(model):
        return Tariff(price, _REGIONAL_PREMIUM)
    return Tariff(price)


def _listed(upstream: UpstreamConfig, name: str) -> ModelInfo | None:
    provider = get_snapshot().find_provider(None, _provider_id(upstream), None)
    found = provider.find_model(name, all_providers=get_snapshot().providers)
    if found or upstream.type != "bedrock":
        return found
    # The package knows some of Bedrock's models only by a name that has the date of their release.
    scope = "global" if name.startswith("global.") else "regional"
    dated = re.escape(f"{scope}.anthropic.{name.rpartition('anthropic.')[2]}") + r"-\d{8}"
    return next((each for each in provider.models if re.match(dated, each.id)), None)


def _fast_factor(listed: ModelInfo, when: datetime) -> Decimal:
    """How many times the usual price fast mode costs."""
    fast, usual = (
        listed.get_prices(when, kind).calc_price(Usage(input_tokens=1000))["total_price"]
        for kind in ({"speed": "fast"}, {})
    )
    return fast / usual if usual else Decimal(1)


def _provider_id(upstream: UpstreamConfig) -> str:
    if upstream.type != "openai":
        return _PROVIDERS[upstream.type]
    url = f"{upstream.url}/v1"
    return next((each.id for each in get_snapshot().providers if re.match(each.api_pattern, url)), "openai")


def _from_override(price: Price, *, batch: bool) -> ModelPrice:
    """What the file leaves out follows Anthropic's usual ratios. A batch pays half for its tokens."""

    def given(value: Decimal | None, otherwise: Decimal) -> Decimal:
        return otherwise if value is None else value

    rates = {
        "input_mtok": price.input,
        "output_mtok": price.output,
        "cache_read_mtok": given(price.cache_read, price.input / 10),
        "cache_write_mtok": given(price.cache_write, price.input * Decimal("1.25")),
        "cache_write_1h_mtok": given(price.cache_write_1h, price.input * 2),
    }
    return ModelPrice(
        web_searches_kcount=given(price.web_search, Decimal(10)),
        **{name: rate / 2 if batch else rate for name, rate in rates.items()},
    )


def cost(tariff: Tariff, charge: Charge) -> int:
    """In nanodollars, to the nearest."""
    counts = {
        "input_tokens": charge.prompt_tokens,  # unlike Anthropic, the package counts cached tokens in these
        "output_tokens": charge.output_tokens,
        "cache_read_tokens": charge.cache_read_input_tokens,
        "cache_write_tokens": charge.cache_creation_input_tokens,
        "cache_write_1h_tokens": charge.cache_creation_1h_input_tokens,
        "web_searches": charge.web_search_requests,
    }
    prices = tariff.price.calc_price(Usage(**counts))
    factor = tariff.factor * (_REGIONAL_PREMIUM if charge.us_only else 1)
    return nanodollars(
        prices["total_price"] + (prices["input_price"] + prices["output_price"]) * (factor - 1)
    )
