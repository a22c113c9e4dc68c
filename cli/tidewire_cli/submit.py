"""`tidewire submit`: run a file of requests as a group.

Each line's idempotency key comes from the group and the line's content. So a second run finds the
generations of the first, and pays for none of them again.
"""

import asyncio
import hashlib
import json
import os
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from tidewire.client import AsyncClient
from tidewire.errors import SetupError, TidewireError
from tidewire.protocol.jsonio import Json, RawObject, dumps, parse
from tidewire_cli.terminal import note
from tidewire_core.generation.options import MessagesRequest, Options, check_for_batch

_CREATES_AT_ONCE = 16
_WAITS_AT_ONCE = 64
_PROBLEMS_SHOWN = 20
_REFUSES_ONE_LINE = (400, 404, 413, 422)


@dataclass(frozen=True)
class Line:
    custom_id: str
    params: bytes  # as it was written
    digest: str


def _read_line(data: bytes, priority: str) -> Line:
    line = RawObject.parse(data, "params")
    custom_id, params = line.values.get("custom_id"), line.inner
    if not isinstance(custom_id, str) or not 0 < len(custom_id.strip()) <= 256:
        raise ValueError("custom_id: required, as a string of 1 to 256 characters")
    if params is None:
        raise ValueError("params: required; it must be a Messages API body")
    if unknown := line.values.keys() - {"custom_id", "params"}:
        raise ValueError(f"{min(unknown)[:64]}: unknown field; remove it, or move it into params")
    MessagesRequest.check(params.values, "params.")
    if priority == "batch":
        check_for_batch(params.values, "params.")
    digest = hashlib.sha256(json.dumps(line.values, sort_keys=True).encode()).hexdigest()[:32]
    return Line(custom_id, params.encode(), digest)


def _numbered(path: Path) -> Iterator[tuple[int, bytes]]:
    with path.open("rb") as file:
        yield from (
            (number, data) for number, data in enumerate(file, 1) if data.strip(b" \t\r\n\xef\xbb\xbf")
        )


def check_file(path: Path, priority: str) -> dict[str, str]:
    """Each custom_id with its line's digest. Every bad line is named before anything is sent."""
    digests: dict[str, str] = {}
    problems = []
    for number, data in _numbered(path):
        try:
            line = _read_line(data, priority)
            if line.custom_id in digests:
                raise ValueError(f"custom_id: {line.custom_id!r} is on an earlier line too")
            digests[line.custom_id] = line.digest
        except UnicodeDecodeError:
            problems.append(f"line {number}: not UTF-8; save the file in that encoding")
        except json.JSONDecodeError as error:
            problems.append(f"line {number}: not one JSON object ({error.msg}, at column {error.colno})")
        except (ValueError, TidewireError) as error:
            problems.append(f"line {number}: {error}")
    if problems:
        more = [f"and {len(problems) - _PROBLEMS_SHOWN} more"] if len(problems) > _PROBLEMS_SHOWN else []
        raise SetupError(
            "\n".join([f"Nothing was sent. {path} has bad lines:", *problems[:_PROBLEMS_SHOWN], *more])
        )
    if not digests:
        raise SetupError(f"{path} has no requests.")
    return digests


def _keep_earlier_results(output: Path, digests: dict[str, str]) -> set[str]:
    """Leave in the output only whole lines of completed requests that haven't changed. Returns their ids."""
    done: set[str] = set()
    if not output.is_file():
        return done
    scratch = output.with_name(f".{output.name}.{os.getpid()}")
    try:
        with scratch.open("wb") as kept:
            shutil.copymode(output, scratch)
            for number, data in _numbered(output):
                try:
                    line = parse(data)
                    id, digest, status = line["custom_id"], line["request_digest"], line["status"]
                except (ValueError, KeyError, TypeError):
                    if data.startswith(b'{"custom_id"'[: len(data)]) and not data.endswith(b"\n"):
                        continue  # cut off by a crash
                    raise SetupError(
                        f"{output}, line {number}, isn't a result of ours; choose another --output."
                    ) from None
                if id not in digests or (digests[id] == digest and status == "completed" and id not in done):
                    kept.write(data.rstrip() + b"\n")
                    done.add(id)
        scratch.replace(output)
    finally:
        scratch.unlink(missing_ok=True)
    return done & digests.keys()


def _result_line(line: Line, generation: Json) -> bytes:
    """Anthropic's result format, with the generation's id, text and usage beside it."""
    status = generation["status"]
    result: Json = {"type": "succeeded", "message": generation.get("message")}
    if status == "failed":
        result = {"type": "errored", "error": {"type": "error", "error": generation["error"]}}
    elif status == "cancelled":
        result = {"type": "canceled"}
    extra = {name: generation.get(name) for name in ("id", "status", "text", "usage")}
    return (
        dumps({"custom_id": line.custom_id, "result": result, **extra, "request_digest": line.digest}) + b"\n"
    )


class Submission:
    def __init__(self, client: AsyncClient, options: Json, window: int, *, retry_failed: bool) -> None:
        Options.check(options)
        self._client = client
        self._options = options
        self._retry_failed = retry_failed
        self._failures_shown = 0
        self._room = asyncio.Semaphore(window)
        self._creating = asyncio.Semaphore(_CREATES_AT_ONCE)
        self._waiting = asyncio.Semaphore(_WAITS_AT_ONCE)

    async def run(self, source: Path, digests: dict[str, str], output: Path) -> Counter[str]:
        done = _keep_earlier_results(output, digests)
        counts = Counter(completed=len(done))
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with output.open("ab") as results, Progress(*columns, console=Console(stderr=True)) as progress:
            bar = progress.add_task("Generating", total=len(digests), completed=len(done))

            async def finish(line: Line) -> None:
                counts[await self._run_line(line, results)] += 1
                progress.advance(bar)
                self._room.release()

            try:
                async with asyncio.TaskGroup() as group:
                    for _, data in _numbered(source):
                        if (line := _read_line(data, "")).custom_id not in done:
                            await self._room.acquire()
                            group.create_task(finish(line))
            except* TidewireError as errors:
                raise errors.exceptions[0] from None
        return counts

    async def _run_line(self, line: Line, results: BinaryIO) -> str:
        try:
            async with self._creating:
                generation = await self._create(line)
            async with self._waiting:
                generation = await self._client.wait(generation["id"])
        except TidewireError as error:
            if error.status not in _REFUSES_ONE_LINE:
                raise
            generation = {"status": "failed", "error": error.detail}
        results.write(_result_line(line, generation))
        results.flush()
        if generation["status"] == "failed" and self._failures_shown < _PROBLEMS_SHOWN:
            self._failures_shown += 1
            note(f"{line.custom_id} failed: {generation['error']['message']}")
        return str(generation["status"])

    async def _create(self, line: Line) -> Json:
        body = b'{"request":%b,%b' % (line.params, dumps(self._options)[1:])
        key = hashlib.sha256(dumps([self._options["group"], line.digest])).hexdigest()
        while True:
            try:
                generation = await self._client.request(
                    "POST", "/v1/generations", body, headers={"idempotency-key": key}
                )
                # Only an earlier run's generation has ended already, so this follows its retries.
                while self._retry_failed and generation["status"] in ("failed", "cancelled"):
                    generation = await self._client.retry(
                        generation["id"], idempotency_key=f"retry-{generation['id']}"
                    )
                return generation
            except TidewireError as error:
                if error.type == "idempotency_error":
                    message = (
                        "This file was submitted with other options. Use the same ones, or a new --group."
                    )
                    raise TidewireError("conflict_error", message) from None
                if error.type != "queue_limit_error":
                    raise
                await asyncio.sleep(error.retry_after or 1)
