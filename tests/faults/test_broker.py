"""Celery's broker: how its URL is read, and that it keeps apart from the user's own Celery."""

import pytest
import trustme

from tests.harness.processes import eventually, free_port
from tests.harness.system import request
from tidewire_core.control import dispatch
from tidewire_core.service.settings import Settings


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("redis://a.test", ("a.test", 6379, "0", None, None)),
        ("redis://me:p%40s%2Fs%3B+@[::1]:7000/3", ("::1", 7000, "3", "me", "p@s/s;+")),
        (
            "redis://a.test/1?db=2&password=p%23&socket_timeout=5&protocol=2",
            ("a.test", 6379, "2", None, "p#"),
        ),
        ("sentinel://:p%40@[::1]:7000,b.test/main/4", ("::1", 7000, "4", None, "p@")),
    ],
)
def test_the_broker_reads_a_url_as_the_store_does(url, expected, monkeypatch):
    monkeypatch.setenv("CELERY_BROKER_URL", "redis://other.test")
    broker = dispatch.make_app(Settings.model_construct(redis_url=url)).connection_for_write()
    assert (broker.hostname, broker.port, broker.virtual_host, broker.userid, broker.password) == expected


async def test_jobs_run_over_tls_with_the_urls_options_and_beside_another_celerys_variables(own, tmp_path):
    authority, pem, port = trustme.CA(), tmp_path / "server.pem", free_port()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("elsewhere.test").private_key_and_cert_chain_pem.write_to_path(pem)
    flags = ["--tls-port", port, "--tls-cert-file", pem, "--tls-key-file", pem, "--tls-auth-clients", "no"]
    system, api = own(
        broadcasters=0,
        worker_flags=["--concurrency", "2"],
        redis_flags=flags,
        redis_url=f"rediss://127.0.0.1:{port}/0?ssl_ca_certs={tmp_path}/ca.pem&ssl_check_hostname=false",
        CELERY_RESULT_BACKEND="django-db",
    )
    inspect = dispatch.make_app(Settings.model_construct(redis_url=system.redis.url)).control.inspect(limit=1)

    def active():
        return sorted(task["args"][0] for tasks in (inspect.active() or {}).values() for task in tasks)

    held = [await api.create(request(holds=[2])) for _ in range(2)]
    waiting = await api.create()
    await eventually(lambda: active() == sorted(generation["id"] for generation in held))
    await api.cancel(held[0])
    assert (await api.ended(waiting))["status"] == "completed"
    await eventually(lambda: active() == [held[1]["id"]])
    await api.cancel(held[1])
