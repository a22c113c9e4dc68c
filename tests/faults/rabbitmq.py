"""A real RabbitMQ on loopback, with its data in a test's folder."""

import json
import os
from pathlib import Path

from tests.harness.processes import Process, clean_env, free_port, program

# Debian's `rabbitmq-server` on the PATH is a wrapper that runs the machine's own broker.
_DEBIANS = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")


class RabbitMq(Process):
    """Its one user, `app` with the password `pw`, has rights only to names that start with `tidewire`."""

    def __init__(self, folder, certificate):
        home, port, self.tls_port = folder / "rabbitmq", free_port(), free_port()
        home.mkdir()
        mine = r"^(reply\.)?tidewire|^amq\.default$|pidbox$|^celeryev\."
        definitions = {
            "vhosts": [{"name": "/"}],
            "users": [{"name": "app", "password": "pw", "tags": ""}],
            "permissions": [{"user": "app", "vhost": "/", "configure": mine, "write": mine, "read": mine}],
        }
        (home / "definitions.json").write_text(json.dumps(definitions))
        settings = {
            "listeners.tcp.1": f"127.0.0.1:{port}",
            "listeners.ssl.1": f"127.0.0.1:{self.tls_port}",
            "ssl_options.certfile": certificate,
            "ssl_options.keyfile": certificate,
            "distribution.listener.interface": "127.0.0.1",
            "load_definitions": home / "definitions.json",
            "log.console": "true",
        }
        (home / "rabbitmq.conf").write_text(
            "".join(f"{name} = {value}\n" for name, value in settings.items())
        )
        epmd_port = free_port()
        env = clean_env(
            HOME=home,
            ERL_EPMD_PORT=epmd_port,
            ERL_EPMD_ADDRESS="127.0.0.1",
            RABBITMQ_NODENAME=f"test{port}@localhost",
            RABBITMQ_DIST_PORT=free_port(),
            RABBITMQ_CONF_ENV_FILE=os.devnull,
            RABBITMQ_CONFIG_FILE=home / "rabbitmq.conf",
            RABBITMQ_MNESIA_BASE=home / "data",
            RABBITMQ_LOG_BASE=home,
            RABBITMQ_ENABLED_PLUGINS_FILE=home / "plugins",
            RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS="+S 1 +sbwt none +sbwtdcpu none +sbwtdio none",
        )
        server = _DEBIANS if _DEBIANS.exists() else program("rabbitmq-server")
        # Left to start Erlang's name server itself, RabbitMQ would leave it running for good.
        self._epmd = Process([program("epmd")], folder, "epmd", env, epmd_port).wait_ready()
        super().__init__([server], folder, "rabbitmq", env, port, ready="Server startup complete")
        self.url = f"amqp://app:pw@127.0.0.1:{port}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._epmd.kill()
