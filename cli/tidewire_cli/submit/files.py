"""The file of requests, and the file of results."""

import codecs
import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tidewire.errors import SetupError, TidewireError
from tidewire.protocol.jsonio import Json, RawObject, dumps, parse
from tidewire_core.generation.options import MessagesRequest, check_for_batch

PROBLEMS_SHOWN = 20
_BLANK = b" \t\r\n" + codecs.BOM_UTF8


@dataclass(frozen=True)
class Line:
    custom_id: str
    params: bytes  # as it was written
    digest: str


def _read_line(data: bytes, priority: str) -> Line:
    if data.lstrip(_BLANK).startswith(b"["):
        raise ValueError("this is a JSON array; write one object on each line, with no brackets or commas")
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
    """The lines that aren't blank, whichever way they end."""
    with path.open("rb") as file:
        lines = (line for piece in file for line in piece.splitlines(keepends=True))
        yield from ((number, data) for number, data in enumerate(lines, 1) if data.strip(_BLANK))


def check_file(path: Path, priority: str) -> dict[str, str]:
    """Each custom_id with its line's digest. Every bad line is named before anything is sent."""
    if not path.is_file():
        raise SetupError(f"{path} is read twice, so it can't be a pipe. Save the requests in a file.")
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
        more = [f"and {len(problems) - PROBLEMS_SHOWN} more"] if len(problems) > PROBLEMS_SHOWN else []
        raise SetupError(
            "\n".join([f"Nothing was sent. {path} has bad lines:", *problems[:PROBLEMS_SHOWN], *more])
        )
    if not digests:
        raise SetupError(f"{path} has no requests.")
    return digests


def read_requests(path: Path, priority: str) -> Iterator[Line]:
    return (_read_line(data, priority) for _, data in _numbered(path))


@dataclass(frozen=True)
class Result:
    """What the closing report needs to know of one line."""

    status: str
    stop_reason: str | None
    cost_usd: float | None

    @classmethod
    def of(cls, generation: Json) -> "Result":
        usage = generation.get("usage") or {"cost_usd": 0}
        return cls(generation["status"], generation.get("stop_reason"), usage.get("cost_usd"))


def keep_earlier_results(output: Path, digests: dict[str, str]) -> dict[str, Result]:
    """Drop from the output whatever must run again. Returns the requests that needn't, by custom_id."""
    done: dict[str, Result] = {}
    if not output.is_file():
        return done
    scratch = output.with_name(f".{output.name}.{os.getpid()}")
    try:
        with scratch.open("wb") as kept:
            shutil.copymode(output, scratch)
            for number, data in _numbered(output):
                try:
                    line = parse(data)
                    id, digest, result = line["custom_id"], line["request_digest"], Result.of(line)
                except (ValueError, KeyError, TypeError):
                    if _was_cut_off(data):
                        continue
                    raise SetupError(
                        f"{output}, line {number}, isn't a result of ours; choose another --output."
                    ) from None
                still_holds = digests.get(id) == digest and result.status == "completed" and id not in done
                if still_holds:
                    done[id] = result
                if still_holds or id not in digests:
                    kept.write(data.rstrip() + b"\n")
        scratch.replace(output)
    finally:
        scratch.unlink(missing_ok=True)
    return done


def _was_cut_off(data: bytes) -> bool:
    """Whether this is the beginning of a result, which an earlier run didn't live to finish."""
    opening = b'{"custom_id"'
    return not data.endswith(b"\n") and (data.startswith(opening) or opening.startswith(data))


def result_line(line: Line, generation: Json) -> bytes:
    """Anthropic's result format, with the generation's id, text and usage beside it."""
    status = generation["status"]
    result: Json = {"type": "succeeded", "message": generation.get("message")}
    if status == "failed":
        result = {"type": "errored", "error": {"type": "error", "error": generation["error"]}}
    elif status == "cancelled":
        result = {"type": "canceled"}
    extra = {name: generation.get(name) for name in ("id", "status", "stop_reason", "text", "usage")}
    return (
        dumps({"custom_id": line.custom_id, "result": result, **extra, "request_digest": line.digest}) + b"\n"
    )
