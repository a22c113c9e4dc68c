"""The transport that reads Claude's stream, against servers on loopback and on the worker's event loop."""

import asyncio
import base64
import contextlib
import functools
import gc
import gzip
import os
import socket
import ssl
import tracemalloc
import weakref
import zlib

import httpx
import pytest
import trustme
import uvloop

from tests.harness.processes import eventually, free_port
from tests.unit.servers import CHUNKED, LAST_CHUNK, Scripted, Tunnel, chunk, reset, whole
from tidewire.errors import SetupError
from tidewire_worker.http.client import plain_client, read_at_most
from tidewire_worker.http.messages import MAX_INFLATED_BYTES
from tidewire_worker.http.proxies import Origin, proxy_for
from tidewire_worker.http.transport import Transport

AUTHORITY = trustme.CA()
CREDENTIALS = b"Basic " + base64.b64encode(b"me:p@ss")


def on_uvloop(test):
    @functools.wraps(test)
    def run(**fixtures):
        uvloop.run(asyncio.wait_for(test(**fixtures), 30))

    return run


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    AUTHORITY.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))


def certified(name="127.0.0.1", authority=AUTHORITY):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(context)
    return context


with_and_without_tls = pytest.mark.parametrize("tls", [None, certified()], ids=["plain", "tls"])


async def post(transport, url, content=b"{}", **how):
    return await transport.handle_async_request(httpx.Request("POST", url, content=content, **how))


async def fetch(transport, url, content=b"{}", **how):
    return await (await post(transport, url, content, **how)).aread()


@contextlib.asynccontextmanager
async def streaming(transport, server, until=b"<end>"):
    """A response that is being streamed to a list, and the server's end of its connection."""
    received = []
    response = await post(transport, server.url)
    body = response.extensions["body"]
    reading = asyncio.create_task(body.stream_to(lambda data: received.append(data) or until in data))
    await asyncio.sleep(0)
    try:
        yield body, reading, received, server.seen[-1].writer
    finally:
        reading.cancel()
        await asyncio.wait([reading])
        await response.aclose()


@with_and_without_tls
@on_uvloop
async def test_a_muted_body_wakes_nobody_and_gives_a_whole_window_in_one_piece(tls):
    async with (
        Scripted(CHUNKED, tls=tls) as server,
        Scripted(whole()) as other,
        Transport() as transport,
        streaming(transport, server) as (body, _, received, writer),
    ):
        body.mute(True)
        for number in range(5):
            writer.write(chunk(b"%d" % number))
            await fetch(transport, other.url)  # which takes the event loop through several turns
        assert received == []
        assert body.read_now() and body.read_now() and received == [b"01234"]
        writer.write(chunk(b"5"))
        body.mute(False)
        await eventually(lambda: received == [b"01234", b"5"])


@with_and_without_tls
@pytest.mark.parametrize("cut", [reset, lambda writer: writer.transport.abort()], ids=["reset", "closed"])
@on_uvloop
async def test_a_cut_reaches_a_muted_body_after_every_byte_before_it(tls, cut):
    async with (
        Scripted(CHUNKED, tls=tls) as server,
        Transport() as transport,
        streaming(transport, server) as (body, reading, received, writer),
    ):
        body.mute(True)
        writer.write(chunk(b"last words"))
        await asyncio.sleep(0.01)
        cut(writer)
        with pytest.raises((httpx.ReadError, httpx.RemoteProtocolError)):
            await reading
        assert received == [b"last words"] and not body.read_now()


@with_and_without_tls
@on_uvloop
async def test_a_connection_is_used_again_when_its_last_bytes_follow_a_satisfied_reader(tls):
    async with Scripted(CHUNKED, tls=tls) as server, Scripted(whole()) as other, Transport() as transport:
        async with streaming(transport, server) as (body, reading, _, writer):
            writer.write(chunk(b"<end>"))
            assert await reading
        writer.write(LAST_CHUNK)
        await fetch(transport, other.url)
        body.mute(True)  # This must not touch the connection, which is no longer the body's.
        server.reply = whole()
        assert await fetch(transport, server.url) == b"ok" and len(server.writers) == 1


@pytest.mark.parametrize("sent", [b"half", b"<end>"])
@on_uvloop
async def test_the_connection_of_a_response_that_never_ends_is_closed(sent):
    async with Scripted(CHUNKED + chunk(sent)) as server, Transport() as transport:
        async with streaming(transport, server) as (_, _, received, writer):
            await eventually(lambda: received)
        await eventually(writer.is_closing)


@with_and_without_tls
@on_uvloop
async def test_a_second_wave_of_requests_opens_no_connection(tls):
    async with Scripted(whole(), tls=tls) as server, Transport() as transport:
        for _ in range(2):
            responses = await asyncio.gather(*(post(transport, server.url) for _ in range(20)))
            assert {await response.aread() for response in responses} == {b"ok"}
        assert (len(server.seen), len(server.writers)) == (40, 20)


@with_and_without_tls
@pytest.mark.parametrize("noticed", [True, False])
@pytest.mark.parametrize("how", ["close", "reset", "408"])
@on_uvloop
async def test_a_pooled_connection_that_the_server_has_closed_is_not_used(tls, how, noticed):
    async with Scripted(whole(), tls=tls) as server, Transport() as transport:
        response = await post(transport, server.url)
        (writer,) = server.writers
        if noticed:
            await response.aread()
        {
            "close": writer.close,
            "reset": lambda: reset(writer),
            "408": lambda: writer.write(whole(status=408)),
        }[how]()
        await asyncio.sleep(0.02)
        await response.aclose()
        assert (await post(transport, server.url)).status_code == 200
        assert (len(server.seen), len(server.writers)) == (2, 2)


@on_uvloop
async def test_a_request_that_gets_no_answer_on_a_pooled_connection_is_not_sent_twice():
    async with Scripted(whole()) as server, Transport() as transport:
        await fetch(transport, server.url)
        server.reply = None
        asking = asyncio.create_task(fetch(transport, server.url))
        await eventually(lambda: len(server.seen) == 2)
        server.writers[0].close()
        with pytest.raises(httpx.RemoteProtocolError, match="closed the connection"):
            await asking
        assert len(server.writers) == 1


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
@on_uvloop
async def test_new_connections_resume_the_tls_session(version):
    tls = certified()
    tls.maximum_version = version
    async with Scripted(whole(b"ok", b"connection: close"), tls=tls) as server, Transport() as transport:
        resumed = []
        for _ in range(4):
            response = await post(transport, server.url)
            resumed.append(server.seen[-1].resumed)
            await response.aread()
        assert resumed == [False, True, True, True]


@pytest.mark.parametrize(
    "tls", [certified(authority=trustme.CA()), certified("other.test")], ids=["ca", "name"]
)
@on_uvloop
async def test_a_wrong_certificate_gets_no_request(tls):
    async with Scripted(whole(), tls=tls) as server, Transport() as transport:
        with pytest.raises(httpx.ConnectError, match="certificate isn't trusted"):
            await fetch(transport, server.url)
        assert server.seen == []


@on_uvloop
async def test_a_private_authority_is_trusted_only_through_ssl_cert_file(monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "missing.pem")
    with pytest.raises(SetupError, match="SSL_CERT_FILE"):
        Transport()
    monkeypatch.delenv("SSL_CERT_FILE")
    async with Scripted(whole(), tls=certified()) as server, Transport() as transport:
        with pytest.raises(httpx.ConnectError, match="certificate isn't trusted"):
            await fetch(transport, server.url)


@with_and_without_tls
@on_uvloop
async def test_https_goes_through_a_tunnel_and_only_the_proxy_sees_its_password(monkeypatch, tls):
    async with Scripted(whole(), tls=certified("localhost")) as server, Tunnel(server.port, tls=tls) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url.replace("://", "://me:p%40ss@"))
        async with Transport() as transport:
            for _ in range(2):
                assert await fetch(transport, f"https://localhost:{server.port}/", b"x" * 600_000) == b"ok"
        (asked,) = proxy.seen
        assert asked.head.startswith(b"CONNECT localhost:%d " % server.port) and CREDENTIALS in asked.head
        assert server.seen[1].body == b"x" * 600_000 and CREDENTIALS not in server.seen[1].head


@on_uvloop
async def test_http_is_handed_to_the_proxy_unless_no_proxy_names_the_host(monkeypatch):
    async with Scripted(whole(b"direct")) as server, Scripted(whole(b"proxied")) as proxy:
        monkeypatch.setenv("http_proxy", f"me:p%40ss@127.0.0.1:{proxy.port}")
        monkeypatch.setenv("NO_PROXY", "example.test, localhost")
        async with Transport() as transport:
            assert await fetch(transport, f"{server.url}/a?b") == b"proxied"
            assert await fetch(transport, f"http://localhost:{server.port}") == b"direct"
        (asked,) = proxy.seen
        assert asked.head.startswith(f"POST {server.url}/a?b ".encode()) and CREDENTIALS in asked.head


@on_uvloop
async def test_a_proxys_refusal_is_named_without_its_password(monkeypatch):
    async with Scripted(whole(status=407)) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url.replace("://", "://me:secret@"))
        async with Transport() as transport:
            with pytest.raises(httpx.ProxyError, match=r"^The proxy refused the connection with HTTP 407\.$"):
                await fetch(transport, f"https://127.0.0.1:{proxy.port}")


@pytest.mark.parametrize(
    ("no_proxy", "url", "direct"),
    [
        ("a.test,*", "https://b.test", True),
        (".A.test", "https://api.a.test", True),
        ("*.a.test", "https://api.a.test", True),
        ("a.test", "https://nota.test", False),
        ("a.test:443", "https://a.test", True),
        ("a.test:8443", "https://a.test", False),
        ("https://a.test", "https://a.test", True),
        ("10.0.0.0/8", "https://10.1.2.3", True),
        ("10.0.0.0/8", "https://11.1.2.3", False),
        ("::1", "https://[::1]:8443", True),
        ("[::1]:8443", "https://[::1]:8443", True),
        ("", "https://a.test", False),
    ],
)
def test_no_proxy_takes_domains_ports_addresses_and_networks(no_proxy, url, direct):
    assert (
        proxy_for(Origin.of(httpx.URL(url)), {"all": "proxy.test:3128", "no": no_proxy}) is None
    ) == direct


def test_a_proxy_that_cannot_be_used_is_named_and_not_bypassed():
    with pytest.raises(httpx.ProxyError, match="HTTPS_PROXY"):
        proxy_for(Origin("https", "a.test", 443), {"https": "socks5://proxy.test"})


@pytest.mark.parametrize("style", ["flushed", "members", "deflate"])
@on_uvloop
async def test_a_compressed_stream_is_delivered_as_it_arrives(style):
    packer = zlib.compressobj(wbits=15 if style == "deflate" else 31)
    head = CHUNKED[:-2] + b"content-encoding: %b\r\n\r\n" % (b"deflate" if style == "deflate" else b"GZIP")
    async with (
        Scripted(head) as server,
        Transport() as transport,
        streaming(transport, server) as (_, reading, received, writer),
    ):
        for text in (b"one", b"two", b"<end>"):
            flushed = packer.compress(text) + packer.flush(zlib.Z_SYNC_FLUSH)
            writer.write(chunk(gzip.compress(text) if style == "members" else flushed))
            await eventually(lambda text=text: received[-1:] == [text])
        assert await reading


@on_uvloop
async def test_a_small_body_that_inflates_hugely_takes_little_memory():
    reply = whole(gzip.compress(bytes(40_000_000)), b"content-encoding: gzip")
    async with Scripted(reply) as server, Transport() as transport, plain_client() as client:
        sizes = []
        pushed, pulled = await post(transport, server.url), await post(transport, server.url)
        plain = await client.send(client.build_request("POST", server.url), stream=True)
        tracemalloc.start()
        try:
            assert not await pushed.extensions["body"].stream_to(lambda data: sizes.append(len(data)))
            for response in (pulled, plain):
                assert await read_at_most(response, 1000) == bytes(MAX_INFLATED_BYTES)
                await response.aclose()
            assert tracemalloc.get_traced_memory()[1] < 4_000_000
        finally:
            tracemalloc.stop()
        assert sum(sizes) == 40_000_000


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        (whole(b"not gzip", b"content-encoding: gzip"), "valid gzip"),
        (whole(b"?", b"content-encoding: br"), "compressed with br"),
        (b"SSH-2.0-OpenSSH\r\n", "valid HTTP"),
        (CHUNKED + b"zz\r\n", "valid HTTP"),
        (b"HTTP/1.1 200 OK\r\n" + b"a: b\r\n" * 100_000, "headers are longer"),
    ],
    ids=["gzip", "brotli", "not HTTP", "chunk", "endless headers"],
)
@on_uvloop
async def test_an_unreadable_response_fails_with_its_cause(reply, problem):
    async with Scripted(reply) as server, Transport() as transport:
        with pytest.raises(httpx.HTTPError, match=problem):
            await fetch(transport, server.url)


@with_and_without_tls
@pytest.mark.parametrize(
    "reply",
    [b"HTTP/1.0 200 OK\n\nok", b"HTTP/1.1 103 Hints\r\nlink: x\r\n\r\n" + whole(), whole() + whole(b"stray")],
    ids=["ends at close", "interim", "two responses"],
)
@on_uvloop
async def test_unusual_responses_are_read(tls, reply):
    async with Scripted(reply, tls=tls) as server, Transport() as transport:
        response = await post(transport, server.url)
        server.writers[0].close()
        assert (response.status_code, await response.aread(), response.headers.get("link")) == (
            200,
            b"ok",
            None,
        )


@with_and_without_tls
@on_uvloop
async def test_large_bodies_go_and_come_whole(tls):
    large = os.urandom(1000) * 12_345
    async with Scripted(whole(large), tls=tls) as server, Transport() as transport:
        assert await fetch(transport, server.url, large) == large == server.seen[0].body
        async with streaming(transport, server) as (_, reading, received, _):
            assert not await reading and b"".join(received) == large


@with_and_without_tls
@on_uvloop
async def test_a_refusal_is_read_although_the_server_stops_reading_the_request(tls):
    async with (
        Scripted(whole(b"big", status=413), tls=tls, reads_bodies=False) as server,
        Transport() as transport,
    ):
        for _ in range(2):
            assert await fetch(transport, server.url, bytes(30_000_000)) == b"big"


@on_uvloop
async def test_an_ipv6_address_is_reached():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    async with Scripted(whole(), host="::1", tls=certified("::1")) as server, Transport() as transport:
        assert await fetch(transport, server.url) == b"ok"


@contextlib.contextmanager
def silent_port():
    """A port whose queue is full, so that connecting to it neither fails nor succeeds."""
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as full,
        socket.create_connection(full.getsockname()),
    ):
        yield full.getsockname()[1]


@on_uvloop
async def test_the_next_address_is_tried_when_one_refuses_or_is_silent(monkeypatch):
    async with Scripted(whole()) as server, Transport() as transport:
        with silent_port() as silent:
            ports = (free_port(), silent, server.port)
            found = [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port)) for port in ports]
            monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: found)
            assert await fetch(transport, "http://several.test/") == b"ok"


@on_uvloop
async def test_failing_to_connect_names_the_cause():
    async with Transport() as transport:
        with pytest.raises(httpx.ConnectError, match="connection refused"):
            await fetch(transport, f"http://127.0.0.1:{free_port()}")
        with silent_port() as port, pytest.raises(httpx.ConnectTimeout):
            await fetch(transport, f"http://127.0.0.1:{port}", extensions={"timeout": {"connect": 0.05}})


@on_uvloop
async def test_a_urls_password_is_sent_as_basic_and_a_header_cannot_add_a_line():
    async with Scripted(whole()) as server, Transport() as transport:
        with pytest.raises(httpx.LocalProtocolError):
            await fetch(transport, server.url, headers={"a": "b\r\nc: d"})
        await fetch(transport, server.url.replace("://", "://me:p%40ss@"))
        (seen,) = server.seen
        assert b"\r\nauthorization: " + CREDENTIALS in seen.head


@pytest.mark.parametrize("make_transport", [lambda: None, Transport], ids=["httpx's", "ours"])
@on_uvloop
async def test_no_cookie_is_sent_back(make_transport):
    async with (
        Scripted(whole(b"", b"set-cookie: who=acme")) as server,
        plain_client(make_transport()) as client,
    ):
        for _ in range(2):
            await client.post(server.url)
        assert b"acme" not in server.seen[1].head


@pytest.mark.parametrize("ending", ["whole", "cut", "cancelled", "refused", "raised"])
@on_uvloop
async def test_a_request_and_its_reader_are_freed_without_the_garbage_collector(ending):
    class Prompt(bytearray):
        def sink(self, _data):
            if ending == "raised":
                raise ValueError
            return False

    async def attempt(url, prompt):
        with contextlib.suppress(httpx.HTTPError, TimeoutError, ValueError):
            request = httpx.Request("POST", url, content=b"{}", extensions={"held": prompt})
            async with contextlib.aclosing(await transport.handle_async_request(request)) as response:
                if ending == "cut":
                    reset(server.writers[0])
                async with asyncio.timeout(0.05):
                    await response.extensions["body"].stream_to(prompt.sink)

    reply = whole() if ending == "whole" else CHUNKED + chunk(b"x")
    async with Scripted(reply, tls=certified()) as server, Transport() as transport:
        gc.disable()
        try:
            watched = weakref.ref(prompt := Prompt())
            await attempt(f"http://127.0.0.1:{free_port()}" if ending == "refused" else server.url, prompt)
            del prompt
            await asyncio.sleep(0)
            assert watched() is None
        finally:
            gc.enable()
