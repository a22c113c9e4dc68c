"""Create a generation for each request, and write the results as they end.

Each line's idempotency key comes from the group and the line's content. So a second run finds the
generations of the first, and pays for none of them again.
"""

import asyncio
import contextlib
import hashlib
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

from tidewire import AsyncClient
from tidewire.errors import TidewireError
from tidewire.protocol.jsonio import Json, dumps
from tidewire_cli.submit.files import Line, Result, keep_earlier_results, read_requests, result_line
from tidewire_cli.submit.report import Report
from tidewire_cli.terminal import note
from tidewire_core.generation.options import Options

_CREATES_AT_ONCE = 16
_WAITS_AT_ONCE = 64
_REFUSES_ONE_LINE = (400, 404, 413, 422)
_LONGEST_WAIT_FOR_ROOM_S = 60  # a longer Retry-After means that the budget is spent, and not just reserved


class Submission:
    def __init__(self, client: AsyncClient, options: Json, window: int, *, retry_failed: bool) -> None:
        Options.check(options)
        self._client = client
        self._options = options
        self._retry_failed = retry_failed
        self._budget_error: TidewireError | None = None
        self._room = asyncio.Semaphore(window)
        self._creating = asyncio.Semaphore(_CREATES_AT_ONCE)
        self._waiting = asyncio.Semaphore(_WAITS_AT_ONCE)
        self._line_ended = asyncio.Condition()

    async def limit_to(self, usd: float) -> None:
        group = quote(self._options["group"], safe="")
        await self._client.request("PUT", f"/v1/groups/{group}/limits", {"usd": usd})

    async def run(self, source: Path, digests: dict[str, str], output: Path) -> bool:
        """Returns whether every request has completed."""
        done = keep_earlier_results(output, digests)
        with output.open("ab") as results, Report(len(digests)) as report:
            for result in done.values():
                report.count(result)
            try:
                async with asyncio.TaskGroup() as tasks:
                    for line in read_requests(source, self._options["priority"]):
                        if self._budget_error:
                            break
                        if line.custom_id not in done:
                            await self._room.acquire()
                            tasks.create_task(self._run_line(line, results, report))
            except* TidewireError as errors:
                raise errors.exceptions[0] from None
        if self._budget_error:
            note(f"Stopped at a limit. {self._budget_error.message} Run it again to go on.")
        note(f"Group {self._options['group']}: {report.summary()}")
        return report.all_completed

    async def _run_line(self, line: Line, results: BinaryIO, report: Report) -> None:
        if generation := await self._generate(line):
            results.write(result_line(line, generation))
            results.flush()
            error = generation["error"]["message"] if generation["status"] == "failed" else None
            report.announce(line.custom_id, Result.of(generation), error)
        self._room.release()
        async with self._line_ended:
            self._line_ended.notify()

    async def _generate(self, line: Line) -> Json | None:
        """The line's generation once it has ended, or None if there is no budget for it."""
        try:
            async with self._creating:
                created = await self._create_when_there_is_room(line)
            if created is None:
                return None
            async with self._waiting:
                return await self._client.wait(created["id"])
        except TidewireError as error:
            if error.status not in _REFUSES_ONE_LINE:
                raise
            return {"status": "failed", "error": error.detail}

    async def _create_when_there_is_room(self, line: Line) -> Json | None:
        while not self._budget_error:
            try:
                return await self._create(line)
            except TidewireError as error:
                if error.type not in ("queue_limit_error", "budget_limit_error"):
                    raise
                if error.retry_after is None or error.retry_after > _LONGEST_WAIT_FOR_ROOM_S:
                    self._budget_error = error
                else:
                    await self._wait_for_room(error.retry_after)
        return None

    async def _wait_for_room(self, at_most_s: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with self._line_ended, asyncio.timeout(at_most_s):
                await self._line_ended.wait()

    async def _create(self, line: Line) -> Json:
        options = dumps(self._options | {"metadata": {"custom_id": line.custom_id}})
        body = b'{"request":%b,%b' % (line.params, options.removeprefix(b"{"))
        key = hashlib.sha256(dumps([self._options["group"], line.digest])).hexdigest()
        try:
            generation = await self._client.request(
                "POST", "/v1/generations", body, headers={"idempotency-key": key}
            )
        except TidewireError as error:
            if error.type != "idempotency_error":
                raise
            generation = await self._of_an_earlier_run(error)
        # Only an earlier run's generation has ended already, so this follows its retries.
        while self._retry_failed and generation["status"] in ("failed", "cancelled"):
            id = generation["id"]
            generation = await self._client.retry(id, idempotency_key=f"retry-{id}")
        return generation

    async def _of_an_earlier_run(self, refusal: TidewireError) -> Json:
        """That run gave the line other options. Its generation serves, unless it is billed differently."""
        if refusal.details:
            generation = await self._client.get(refusal.details["generation"])
            if all(generation[name] == self._options[name] for name in ("priority", "customer")):
                return generation
        message = "This file was submitted with other options. Use the same ones, or a new --group."
        raise TidewireError("conflict_error", message)
