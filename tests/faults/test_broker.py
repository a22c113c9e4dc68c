"""Celery's broker: its URL, its rights, RabbitMQ, and keeping apart from the user's own Celery."""

import asyncio
from contextlib import closing

import pytest
import trustme

from tests.faults.rabbitmq import RabbitMq
from tests.harness.processes import Process, Redis, eventually, free_port
from tests.harness.proxy import Proxy
from tests.harness.system import request
from tidewire.errors import SetupError
from tidewire_core.control import broker, dispatch
from tidewire_core.service.settings import Settings


def check(**urls):
    settings = Settings.model_construct(**urls)
    return broker.check(dispatch.make_app(settings), settings)


def active_tasks(**urls):
    inspect = dispatch.make_app(Settings.model_construct(**urls)).control.inspect(limit=1)
    return sorted(task["args"][0] for tasks in (inspect.active() or {}).values() for task in tasks)


@pytest.fixture
def certificate(tmp_path):
    """For a host that isn't this one. Its authority is in ca.pem, beside it."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("elsewhere.test").private_key_and_cert_chain_pem.write_to_path(
        tmp_path / "server.pem"
    )
    return tmp_path / "server.pem"


def trusting(certificate):
    return f"?ssl_ca_certs={certificate.with_name('ca.pem')}&ssl_check_hostname=false"


def tls_flags(port, certificate):
    files = ["--tls-cert-file", certificate, "--tls-key-file", certificate]
    return ["--tls-port", port, *files, "--tls-auth-clients", "no"]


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
    read = dispatch.make_app(Settings.model_construct(redis_url=url)).connection_for_write()
    assert (read.hostname, read.port, read.virtual_host, read.userid, read.password) == expected


def test_a_cluster_needs_a_broker_of_its_own():
    with pytest.raises(SetupError, match="TIDEWIRE_BROKER_URL must be set"):
        check(redis_url="redis+cluster://127.0.0.1:1")


async def test_a_task_lasts_as_long_as_its_generation_over_tls_and_beside_another_celery(own, certificate):
    port = free_port()
    system, api = own(
        broadcasters=0,
        worker_flags=["--concurrency", "2"],
        redis_flags=tls_flags(port, certificate),
        redis_url=f"rediss://127.0.0.1:{port}/0{trusting(certificate)}",
        CELERY_RESULT_BACKEND="django-db",
    )
    held = [await api.create(request(holds=[2])) for _ in range(2)]
    waiting = await api.create()
    await eventually(lambda: active_tasks(redis_url=system.redis.url) == sorted(each["id"] for each in held))
    await api.cancel(held[0])
    assert (await api.ended(waiting))["status"] == "completed"
    await eventually(lambda: active_tasks(redis_url=system.redis.url) == [held[1]["id"]])
    await api.cancel(held[1])


async def test_jobs_run_through_sentinel_over_tls_as_a_user_confined_to_the_prefix(
    own, tmp_path, certificate
):
    port, sentinel_port = free_port(), free_port()
    (tmp_path / "sentinel.conf").write_text(
        f"port 0\nbind 127.0.0.1\nsentinel monitor main 127.0.0.1 {port} 1\n"
    )
    user = ["--user", "app", "on", ">pw", "+@all", "-@dangerous", "+info", "~tidewire:*", "&tidewire:*"]
    url = f"sentinels://app:pw@127.0.0.1:{sentinel_port}/main/0"
    flags = [*tls_flags(sentinel_port, certificate), "--tls-replication", "yes"]
    flags += ["--tls-ca-cert-file", tmp_path / "ca.pem"]
    system, api = own(
        workers=0,
        broadcasters=0,
        redis_flags=[*tls_flags(port, certificate), *user],
        redis_url=url + trusting(certificate),
    )
    command = [system.redis.command[0], "sentinel.conf", "--sentinel", *flags]
    system.track(Process(command, tmp_path, "sentinel", port=sentinel_port)).wait_ready()
    worker = system.add_worker().wait_ready()
    assert (await api.run())["status"] == "completed"
    assert "&tidewire:celery:/0.celery.pidbox" in worker.log and "broker lost" not in worker.log
    assert "CERTIFICATE_VERIFY_FAILED" in check(redis_url=url).away


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    yield (server := Redis(tmp_path_factory.mktemp("broker")).wait_ready())
    server.kill()


def as_user(redis, *rules):
    redis.client.execute_command("ACL", "SETUSER", "app", "reset", "on", ">pw", *rules)
    return redis.url.replace("://", "://app:pw@")


@pytest.mark.parametrize(
    ("rules", "named"),
    [
        (["+@all", "~other:*", "&*"], "~tidewire:"),
        (["+@all", "-brpop", "~*", "&*"], "brpop"),
        (["+@all", "~*", "&*", "resetpass", ">other"], "password"),
    ],
)
def test_a_broker_that_cannot_work_is_refused_with_the_missing_right(redis, rules, named):
    with pytest.raises(SetupError, match=f"TIDEWIRE_BROKER_URL.*{named}"):
        check(broker_url=as_user(redis, *rules))
    redis.client.flushall()


def test_the_rights_that_are_named_are_enough(redis):
    rules = ["~tidewire:*", "+@list", "+@set", "+@transaction", "+del", "+ping"]
    more = check(broker_url=as_user(redis, *rules)).no_monitoring.rpartition(": ")[2].split()
    assert check(broker_url=as_user(redis, *rules, *more)) == broker.Verdict()
    assert redis.client.keys() == []


def test_a_broker_that_is_away_or_full_does_not_stop_start_up(redis):
    assert "refused" in check(broker_url=f"redis://127.0.0.1:{free_port()}").away
    assert "refused" in check(broker_url=f"amqp://127.0.0.1:{free_port()}").away
    redis.client.config_set("maxmemory", 1)
    try:
        assert "memory" in check(broker_url=redis.url).away
    finally:
        redis.client.config_set("maxmemory", 0)


async def test_rabbitmq_carries_jobs_past_a_full_worker_and_through_an_outage(own, tmp_path, certificate):
    with RabbitMq(tmp_path, certificate) as rabbitmq, closing(Proxy(rabbitmq.wait_ready().tls_port)) as proxy:
        secure = f"amqps://app:pw@127.0.0.1:{proxy.port}"
        assert "CERTIFICATE_VERIFY_FAILED" in check(broker_url=secure).away
        assert (
            "CERTIFICATE_VERIFY_FAILED" in check(broker_url=secure + trusting(certificate).split("&")[0]).away
        )
        for wrong in ({"broker_url": rabbitmq.url.replace(":pw", ":no")}, {"prefix": "other"}):
            with pytest.raises(SetupError, match="ACCESS_REFUSED"):
                check(**{"broker_url": rabbitmq.url} | wrong)

        flags = ["--concurrency", "1"]
        _, api = own(workers=2, broadcasters=0, worker_flags=flags, broker_url=secure + trusting(certificate))
        await api.speaking(held := await api.create(request(holds=[2])))
        ends = await asyncio.gather(*(api.run() for _ in range(5)))
        await eventually(lambda: active_tasks(broker_url=rabbitmq.url) == [held["id"]])
        proxy.go_down()
        queued = await api.create()
        await api.release(held)
        ends.append(await api.ended(held))
        proxy.come_back()
        ends.append(await api.ended(queued))
        assert {done["status"] for done in ends} == {"completed"} and len(await api.upstream()) == 7
