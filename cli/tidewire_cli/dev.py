"""`tidewire dev`: the whole system on loopback."""

import contextlib
import fcntl
import json
import os
import secrets
import shlex
import shutil
import socket
import subprocess
from pathlib import Path
from urllib.parse import quote

import httpx

from tidewire.errors import SetupError
from tidewire_cli.children import TIDEWIRE, Children
from tidewire_core.service.process import listen
from tidewire_core.service.settings import Settings, split_list

HOST = "127.0.0.1"
DEMO_MODEL = "claude-sonnet-5-6"

_NO_REDIS = (
    "Neither redis-server nor valkey-server is on PATH. Install one:\n"
    "  sudo apt-get install redis-server    (Debian, Ubuntu)\n"
    "  brew install redis                   (macOS)"
)

_SIMULATED_UPSTREAMS = """
[upstreams.simulator]
type = "anthropic"
url = "{url}"
key_env = "ANTHROPIC_API_KEY"

[tenants]
"*" = ["simulator"]
"""


def _home() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "tidewire"


def find_running() -> dict[str, str] | None:
    """The settings of the `dev` that was started last, of those that are running."""
    for path in sorted(_home().glob("dev-*/running.json"), key=lambda path: -path.stat().st_mtime):
        with path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return dict(json.load(file))
    return None


def _free_port(preferred: int = 0) -> int:
    with contextlib.suppress(SetupError), listen(HOST, preferred) as listener:
        return int(listener.getsockname()[1])
    return _free_port()


def _kept_secret(path: Path) -> str:
    if not path.exists():
        path.write_text(secrets.token_urlsafe(32))
    return path.read_text()


def _answers(url: str) -> bool:
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _simulated(settings: Settings, simulator: str, folder: Path) -> dict[str, str]:
    """Settings that outrank every real key and address in the environment or in `.env`."""
    ours = {"TIDEWIRE_UPSTREAM_URL": simulator, "ANTHROPIC_API_KEY": "simulated"}
    if settings.fallback_upstream_url:
        ours |= {"TIDEWIRE_FALLBACK_UPSTREAM_URL": simulator, "TIDEWIRE_FALLBACK_UPSTREAM_KEY": "simulated"}
    if settings.upstreams:
        path = folder / "upstreams.toml"
        path.write_text(_SIMULATED_UPSTREAMS.format(url=simulator))
        ours["TIDEWIRE_UPSTREAMS"] = str(path)
    return ours


def run(settings: Settings, port: int, *, live: bool) -> None:
    redis = shutil.which("redis-server") or shutil.which("valkey-server")
    if not redis:
        raise SetupError(_NO_REDIS)
    if live and not (settings.upstream_key or settings.upstreams):
        raise SetupError("--live needs ANTHROPIC_API_KEY or TIDEWIRE_UPSTREAMS")
    listen(HOST, port).close()
    folder = _home() / f"dev-{port}"
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)

    key, password = _kept_secret(folder / "key"), _kept_secret(folder / "redis-password")
    tenant = next(iter(settings.tenant_of_key.values()), "dev")
    socket_port, redis_port, simulator_port = _free_port(port + 1), _free_port(), _free_port()
    redis_url, url = f"redis://:{password}@{HOST}:{redis_port}/0", f"http://{HOST}:{port}"
    ours = {
        "TIDEWIRE_REDIS_URL": redis_url,
        "TIDEWIRE_BROKER_URL": redis_url,
        # Like its Redis, the database is this command's own, whatever `.env` names.
        "TIDEWIRE_DATABASE_URL": f"sqlite:///{quote(str(folder / 'tidewire.db'))}",
        "TIDEWIRE_API_KEYS": ",".join([f"{tenant}:{key}", *split_list(settings.api_keys)]),
        "TIDEWIRE_SECRET": settings.secret or _kept_secret(folder / "secret"),
        "TIDEWIRE_WS_URL": f"ws://{HOST}:{socket_port}",
        "TIDEWIRE_PUBLIC_URL": url,
        "TIDEWIRE_URL": url,
        "TIDEWIRE_API_KEY": key,
        "TIDEWIRE_TOOLS": settings.tools or "tidewire_cli.demo_tools",
        "TIDEWIRE_SHUTDOWN_GRACE_S": "0",
        "TIDEWIRE_LOG_LEVEL": settings.log_level if "log_level" in settings.model_fields_set else "warning",
    }
    if not (settings.tools or settings.http_tools or settings.tool_tenants):
        ours["TIDEWIRE_TOOL_TENANTS"] = "*"  # there are only the demonstration's tools
    if not live:
        ours |= _simulated(settings, f"http://{HOST}:{simulator_port}", folder)
    env = {**os.environ, **ours} | ({} if live else {"no_proxy": f"{HOST},{os.environ.get('no_proxy', '')}"})
    (folder / "redis.conf").write_text(
        f"bind {HOST}\nport {redis_port}\nrequirepass {password}\nlogfile redis.log\n"
        'appendonly yes\nappendfsync always\nsave ""\nmaxmemory-policy noeviction\n'
    )

    with (folder / "running.json").open("a+") as running, Children(patience_s=10) as children:
        try:
            fcntl.flock(running, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SetupError(f"Another Redis is still using {folder}; stop it first.") from None
        running.truncate(0)
        json.dump(ours, running)
        running.flush()
        # Redis holds the lock too, so that two can never share its files.
        children.start("Redis", [redis, "./redis.conf"], last=True, cwd=folder, pass_fds=[running.fileno()])
        if not live:
            command = [*TIDEWIRE, "simulate", "--port", str(simulator_port), "--rate", "12"]
            children.start("simulator", command, env, last=True, stdout=subprocess.DEVNULL)
        if not children.wait(lambda: _accepts(redis_port)):
            return
        mode = "live" if live else "simulated"
        children.start("API", [*TIDEWIRE, "api", "--port", str(port), "--dev", mode], env)
        children.start("broadcaster", [*TIDEWIRE, "broadcaster", "--port", str(socket_port)], env)
        # Celery warns about running as root, which is usual in a development container.
        children.start("worker", [*TIDEWIRE, "worker"], env | {"PYTHONWARNINGS": "ignore:You're running"})
        checks = [f"{url}/readyz", f"http://{HOST}:{socket_port}/readyz"]
        if children.wait(lambda: all(map(_answers, checks))):
            print(_welcome(url, key, folder, live), flush=True)
            children.wait()


def _welcome(url: str, key: str, folder: Path, live: bool) -> str:
    request = {"model": DEMO_MODEL, "max_tokens": 1024, "messages": [{"role": "user", "content": "Hello"}]}
    source = (
        "Answers come from Claude, and are billed."
        if live
        else "Answers are simulated; --live reaches Claude."
    )
    return (
        f"Tidewire is running. {source}\n\n"
        f"  Page:      {url}/\n"
        '  Terminal:  tidewire ask "Hello"\n'
        f"  Your app:  export TIDEWIRE_URL={url} TIDEWIRE_API_KEY={key}\n"
        f"  HTTP:      curl {url}/v1/generations -H 'Authorization: Bearer {key}' "
        f"-H 'Content-Type: application/json' -d {shlex.quote(json.dumps({'request': request}))}\n\n"
        f"Data is kept in {folder}. Ctrl-C stops everything."
    )
