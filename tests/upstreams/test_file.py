"""The file that TIDEWIRE_UPSTREAMS names."""

import pytest

from tidewire.errors import SetupError, TidewireError
from tidewire_core.service.settings import Settings
from tidewire_core.service.upstreams import load_upstreams
from tidewire_worker.upstreams.dialects import dialect_for
from tidewire_worker.upstreams.router import check_upstreams

MAIN = '[upstreams.main]\ntype = "anthropic"\nkey_env = "MAIN_KEY"\n'
SPARE = '[upstreams.spare]\ntype = "openai"\nurl = " http://127.0.0.1:8080/ "\n'


@pytest.fixture
def settings_for(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)

    def make(text, **settings):
        (tmp_path / "upstreams.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
        return Settings(upstreams=tmp_path / "upstreams.toml", **settings)

    return make


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[upstreams.main", "isn't TOML.*"),
        ('[upstreams.main]\ntype = "gemini"', "upstreams.main.type"),
        (MAIN + 'key = "sk-ant-secret"', "upstreams.main.key: unknown field"),
        (MAIN + 'headers = { Authorization = "sk-ant-secret" }', "upstreams.main: headers.authorization"),
        (MAIN + 'headers = { x-team = "a\\r\\nb: c" }', "upstreams.main.headers.x-team"),
        (MAIN + 'headers = { Host = "a" }', "upstreams.main.headers.Host"),
        (MAIN + 'url = "https://me:sk-ant-secret@example.com"', "upstreams.main.url"),
        (MAIN + 'url = "example.com"', "upstreams.main.url"),
        (MAIN + 'region = "us-east-1"', "upstreams.main: the type anthropic takes no region"),
        (MAIN.replace("MAIN_KEY", "sk-ant-secret"), "upstreams.main.key_env"),
        ('[upstreams.aws]\ntype = "bedrock"', "upstreams.aws: the type bedrock needs region"),
        (MAIN + '[tenants]\nacme = ["mian"]', r"tenants.acme: there is no \[upstreams.mian\]"),
        (MAIN + "[tenants]\nacme = []", "tenants.acme"),
        (MAIN + "[prices.big]\ninput = -1\noutput = 1", "prices.big.input"),
        (MAIN, "upstreams.main: MAIN_KEY must be set"),
        ("", "ANTHROPIC_API_KEY must be set"),
    ],
)
def test_a_bad_file_stops_start_up_and_names_the_entry_but_no_secret(settings_for, text, cause):
    with pytest.raises(SetupError, match=cause) as raised:
        check_upstreams(settings_for(text))
    assert "sk-ant-secret" not in str(raised.value)


def test_a_key_may_come_from_the_env_file(settings_for, tmp_path):
    settings = settings_for(MAIN)
    with pytest.raises(SetupError):
        check_upstreams(settings)
    (tmp_path / ".env").write_text("MAIN_KEY=made-up \r\n", encoding="utf-8-sig")
    check_upstreams(settings)


def test_a_tenant_has_only_its_own_list(settings_for):
    file = load_upstreams(settings_for(MAIN + SPARE + '[tenants]\na = ["spare", "main"]\nb = ["spare"]'))
    assert (file.names_for("a"), file.batch_upstream_for("a")) == (["spare", "main"], "main")
    with pytest.raises(TidewireError, match="takes batches"):
        file.batch_upstream_for("b")
    with pytest.raises(TidewireError, match="c has no upstream"):
        file.names_for("c")


def test_the_plain_settings_describe_the_upstreams_when_the_file_holds_only_prices(settings_for):
    settings = settings_for(
        "[prices.big]\ninput = 0.1\noutput = 1", fallback_upstream_url="http://127.0.0.1:9"
    )
    file = load_upstreams(settings)
    assert file.names_for("anyone") == ["primary", "fallback"] and str(file.prices["big"].input) == "0.1"
    assert file.upstreams["fallback"].key_env is None


@pytest.mark.parametrize(
    ("entry", "url"),
    [
        ('type = "anthropic"', "https://api.anthropic.com"),
        ('type = "bedrock"\nregion = "eu-west-1"', "https://bedrock-mantle.eu-west-1.api.aws/anthropic"),
        (
            'type = "bedrock"\nregion = "eu-west-1"\nendpoint = "runtime"',
            "https://bedrock-runtime.eu-west-1.amazonaws.com/anthropic",
        ),
        ('type = "foundry"\nresource = "ours"', "https://ours.services.ai.azure.com/anthropic"),
        (
            'type = "vertex"\nproject = "p"',
            "https://aiplatform.googleapis.com/v1/projects/p/locations/global",
        ),
        ('type = "vertex"\nproject = "p"\nregion = "eu"', "https://aiplatform.eu.rep.googleapis.com/v1"),
        (
            'type = "vertex"\nproject = "p"\nregion = "us-east5"',
            "https://us-east5-aiplatform.googleapis.com/v1",
        ),
        ('type = "openai"', "https://api.openai.com/v1"),
    ],
)
def test_each_type_knows_its_own_address(settings_for, entry, url):
    file = load_upstreams(settings_for(f'[upstreams.one]\nkey_env = "KEY"\n{entry}'))
    assert dialect_for(file.upstreams["one"]).base_url.startswith(url)
