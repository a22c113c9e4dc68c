"""`tidewire ask` and tools that need approval, on a terminal."""

import contextlib
import os
import pty
import signal
import subprocess
import uuid

import pytest

from tests.harness.processes import TIDEWIRE, clean_env, eventually
from tests.harness.system import KEY
from tests.harness.tools import calls_made, results_in
from tidewire_cli.terminal import one_line


class Terminal:
    def __init__(self, command, env):
        self._keys, screen = pty.openpty()
        os.set_blocking(self._keys, False)
        self.process = subprocess.Popen(command, env=env, stdin=screen, stdout=screen, stderr=screen)
        os.close(screen)
        self._shown = b""

    def screen(self):
        with contextlib.suppress(OSError):  # nothing is new, or the command has gone
            self._shown += os.read(self._keys, 65_536)
        return self._shown.decode(errors="replace").replace("\r\n", "\n")

    def type(self, text):
        os.write(self._keys, text.encode())

    async def exit_status(self):
        await eventually(lambda: self.screen() and self.process.poll() is not None)
        return self.process.returncode

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._keys)


@pytest.fixture
async def asked(api, system):
    """A terminal that shows the question, and the generation that waits for its answer."""
    model = uuid.uuid4().hex
    command = [*TIDEWIRE, "ask", "Refund me.", "--tool", "refund", "--model", model]
    with contextlib.closing(
        Terminal(command, clean_env(TIDEWIRE_URL=system.url, TIDEWIRE_API_KEY=KEY))
    ) as tty:
        await eventually(lambda: "Run refund with this input?" in tty.screen())
        waiting = (await api.ok("GET", "/v1/generations", params={"status": "requires_action"}))["data"]
        yield tty, next(generation for generation in waiting if generation["message"]["model"] == model)


async def test_a_yes_runs_the_call_with_the_input_that_was_shown(api, system, asked):
    tty, generation = asked
    assert '"order": 3' in tty.screen() and calls_made(system.folder, generation) == []
    tty.type(" Y\n")
    assert await tty.exit_status() == 0
    assert [result["content"] for result in results_in(await api.fetch(generation))] == ["refunded order 3"]


@pytest.mark.parametrize(("typed", "reason"), [("\x04", ""), ("not that order\n", "not that order")])
async def test_anything_else_denies_it_and_tells_the_model_why(api, system, asked, typed, reason):
    tty, generation = asked
    tty.type(typed)
    assert await tty.exit_status() == 0 and calls_made(system.folder, generation) == []
    (result,) = results_in(await api.fetch(generation))
    assert result["is_error"] and reason in str(result["content"])


async def test_an_answer_that_comes_after_another_changes_nothing(api, system, asked):
    tty, generation = asked
    path = f"/v1/generations/{generation['id']}/calls/{generation['pending_calls'][0]['tool_use_id']}"
    await api.ok("POST", path, {"approve": False})
    tty.type("y\n")
    assert await tty.exit_status() == 0 and "too late" in tty.screen()
    assert calls_made(system.folder, generation) == []


async def test_ctrl_c_at_the_question_cancels_the_generation(api, asked):
    tty, generation = asked
    tty.process.send_signal(signal.SIGINT)
    assert await tty.exit_status() != 0 and (await api.fetch(generation))["status"] == "cancelled"


def test_a_calls_input_cannot_hide_or_move_anything_on_the_screen():
    assert one_line("café\x1b[2K\r\n\u202e\u200b") == r"café\u001b[2K\r\n\u202e\u200b"
