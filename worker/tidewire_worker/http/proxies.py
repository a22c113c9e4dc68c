"""Which proxy a request goes through, by HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY. No I/O."""

import contextlib
from collections.abc import Mapping
from ipaddress import ip_address, ip_network
from typing import NamedTuple

import httpx

from tidewire_core.service.settings import split_list

_DEFAULT_PORTS = {"http": 80, "https": 443}


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    @classmethod
    def of(cls, url: httpx.URL) -> "Origin":
        if url.scheme not in _DEFAULT_PORTS or not url.raw_host:
            raise httpx.UnsupportedProtocol("The URL must start with http:// or https://, and name a host.")
        return cls(url.scheme, url.raw_host.decode(), url.port or _DEFAULT_PORTS[url.scheme])

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def proxy_for(origin: Origin, variables: Mapping[str, str]) -> httpx.URL | None:
    """`variables` is what `urllib.request.getproxies` returns."""
    name = origin.scheme if variables.get(origin.scheme) else "all"
    text = variables.get(name, "").strip()
    if not text or any(_covers(entry, origin) for entry in split_list(variables.get("no", "").lower())):
        return None
    with contextlib.suppress(httpx.InvalidURL):
        proxy = httpx.URL(text if "://" in text else f"http://{text}")
        if proxy.scheme in _DEFAULT_PORTS and proxy.host:
            return proxy
    raise httpx.ProxyError(f"{name.upper()}_PROXY must be an http:// or https:// URL.")


def _covers(entry: str, origin: Origin) -> bool:
    """An entry of NO_PROXY is `*`, an address, a network, or a domain with or without a port."""
    entry = entry.removeprefix(f"{origin.scheme}://")
    with contextlib.suppress(ValueError):
        return ip_address(origin.host) in ip_network(entry.strip("[]"), strict=False)
    domain = "." + entry.lstrip("*.")
    return entry == "*" or f".{origin.host}".endswith(domain) or f".{origin.authority}".endswith(domain)
