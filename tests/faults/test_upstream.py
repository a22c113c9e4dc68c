"""Upstream over TLS, directly and through a company's proxy."""

import pytest
import trustme

from tests.harness.system import System, request
from tests.harness.viewers import run_watched
from tests.unit.servers import Tunnel

TEXT = "The tide turns twice a day, and the harbour follows. " * 6


@pytest.fixture(scope="module")
def without_workers(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("upstream"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    flags = ["--certificate", folder / "server.pem", "--batch-seconds", "0.1"]
    with System(folder, simulator_flags=flags, retry_budget_s=0.2) as system:
        yield system.start(workers=0)
        assert system.crashes() == []


@pytest.fixture
async def secure(without_workers):
    """A system with no worker yet, and the setting that makes one trust its simulator."""
    async with without_workers.client() as api:
        yield without_workers, api, {"SSL_CERT_FILE": without_workers.folder / "ca.pem"}
    for worker in without_workers.workers:
        worker.kill()


@pytest.mark.parametrize("proxied", [False, True])
async def test_a_cut_keeps_every_word_before_it_and_the_next_connection_resumes_the_session(secure, proxied):
    system, api, trust = secure
    async with Tunnel(system.simulator.port) as proxy:
        system.add_worker(**trust, **({"HTTPS_PROXY": proxy.url} if proxied else {}))
        earlier = len(await api.upstream())
        script = {"text": TEXT, "delta_chars": 4, "rate": 100}
        _, cut = await run_watched(api, request(**script, faults=[{"kind": "cut", "after_deltas": 37}]))
        assert (cut["status"], cut["text"]) == ("failed", TEXT[:148])
        for rate in (100, 0):
            _, done = await run_watched(
                api, request(**script | {"rate": rate}, extra={"system": "é" * 500_000})
            )
            assert (done["status"], done["text"]) == ("completed", TEXT)
        assert [seen["tls_resumed"] for seen in (await api.upstream())[earlier:]] == [False, True, True]
        asked = [seen.head.split()[:2] for seen in proxy.seen]
        assert asked == [[b"CONNECT", b"127.0.0.1:%d" % system.simulator.port]] * 2 * proxied


async def test_large_and_gzipped_responses_arrive_whole(secure):
    system, api, trust = secure
    body = request(words=300_000, delta_chars=20_000, extra={"max_tokens": 10**7})
    made = [await api.create(body, priority=priority) for priority in ("interactive", *["batch"] * 3)]
    system.add_worker(**trust, batch_gather_s=0.1)
    ends = [await api.ended(generation) for generation in made]
    assert {(done["status"], done["text"]) for done in ends} == {("completed", ends[0]["text"])}
    assert len(ends[0]["text"]) > 1_500_000
    _, zipped = await run_watched(api, request(text=TEXT, delta_chars=8, rate=100, gzip=True))
    assert (zipped["status"], zipped["text"], len(zipped["attempts"])) == ("completed", TEXT, 1)


async def test_an_untrusted_certificate_gets_no_request(secure):
    system, api, _ = secure
    system.add_worker()
    done = await api.run()
    assert "certificate isn't trusted" in done["error"]["message"] and await api.upstream(done) == []
