"""Which URLs and addresses a caller's webhook may reach. No I/O."""

import contextlib
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import httpx

from tidewire.errors import InvalidRequest
from tidewire_core.service.settings import Settings, split_list

_NAT64 = ip_network("64:ff9b::/96")


def is_public(address: str) -> bool:
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        inner = ip.ipv4_mapped or ip.sixtofour or (IPv4Address(ip.packed[-4:]) if ip in _NAT64 else None)
        if inner:
            return is_public(str(inner))
        if ip.is_site_local:
            return False
    return ip.is_global and not ip.is_multicast and not ip.is_reserved


def is_allowed(url: httpx.URL, settings: Settings) -> bool:
    """Whether the operator has listed this host, with or without its port."""
    listed = split_list(settings.webhook_allow_hosts.lower())
    return url.host in listed or url.netloc.decode() in listed


def check_webhook_url(text: str, settings: Settings) -> None:
    """Refuse what can be told from the URL alone. The worker checks the address that it dials."""
    if not settings.webhook_secret:
        raise InvalidRequest("webhook_url: the server has no TIDEWIRE_WEBHOOK_SECRET to sign webhooks with")
    try:
        url = httpx.URL(text.strip())
        host = url.host
    except (httpx.InvalidURL, ValueError):
        raise InvalidRequest("webhook_url: not a valid URL") from None
    if url.scheme not in ("http", "https") or not host or (url.port or 0) > 65535:
        raise InvalidRequest("webhook_url: must be an absolute https:// URL")
    if is_allowed(url, settings):
        return
    private = host == "localhost" or host.endswith(".localhost")
    with contextlib.suppress(ValueError):
        private = not is_public(host)
    if private or url.scheme != "https":
        raise InvalidRequest(
            "webhook_url: must be https and public, unless its host is in TIDEWIRE_WEBHOOK_ALLOW_HOSTS"
        )
