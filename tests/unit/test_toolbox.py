"""Python tools, loaded from source as a worker loads them, and called without a system."""

import asyncio
import itertools
import json
import sys
import textwrap

import pytest
from structlog.testing import capture_logs

import tidewire
from tests.harness.processes import eventually
from tests.harness.system import KEY, OTHER_KEY, WEBHOOK_SECRET
from tidewire.errors import SetupError
from tidewire_core.generation.results import NO_OUTPUT
from tidewire_core.service.settings import Settings
from tidewire_worker.tools.base import ToolFailed
from tidewire_worker.tools.toolbox import Toolbox

IMPORTS = """
import asyncio, contextvars, dataclasses, datetime, decimal, functools, itertools, threading, time
from typing import *
import pydantic, tidewire
from tidewire import ToolContext, tool

def plain(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper

def careless(function):
    return lambda *args, **kwargs: function(*args, **kwargs)

class Mine(ToolContext):
    pass

class Holder(pydantic.BaseModel):
    context: ToolContext

gate, started = threading.Event(), []
"""
CONTEXT = tidewire.ToolContext("gen_1", "toolu_1", "acme", "c1", {"user": 7})
FORGED = {"generation": "g", "tool_use_id": "t", "tenant": "other", "customer": None, "metadata": None}
numbers = itertools.count()


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Give a toolbox for this source. The module is `load.module`."""
    monkeypatch.syspath_prepend(tmp_path)

    def load(source, *, first_line="", **settings):
        name = f"tools_under_test_{next(numbers)}"
        (tmp_path / f"{name}.py").write_text(first_line + IMPORTS + textwrap.dedent(source))
        sys.path_importer_cache.pop(str(tmp_path), None)
        settings = {"api_keys": f"acme:{KEY}", "tool_tenants": "", **settings}
        toolbox = Toolbox(Settings(_env_file=None, tools=name, **settings))
        load.module = sys.modules[name]
        return toolbox

    return load


def pick(toolbox, name="f"):
    return toolbox.pick([name], "acme")[name]


async def run(toolbox, name="f", /, context=CONTEXT, **input):
    return await pick(toolbox, name).run(input, context, "key")


@pytest.mark.parametrize("first_line", ["", "from __future__ import annotations"], ids=["eager", "postponed"])
@pytest.mark.parametrize(
    "annotation",
    [
        "ToolContext",
        "ToolContext | None = None",
        "Optional['tidewire.ToolContext'] = None",
        "Annotated[ToolContext, 'note']",
        "Annotated[Optional[Annotated[Mine, 1]], 2] = None",
        "'ToolContext | None' = None",
        "Mine",
        "Named",
    ],
)
async def test_the_context_never_comes_from_the_model_however_it_is_annotated(load, annotation, first_line):
    source = f"Named = NewType('Named', ToolContext)\n@tool\ndef f(who: {annotation}): return who.tenant"
    toolbox = load(source, first_line=first_line)
    assert pick(toolbox).definition["input_schema"]["properties"] == {}
    assert await run(toolbox) == "acme"
    with pytest.raises(ToolFailed, match="who: unknown field"):
        await run(toolbox, who=FORGED)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("@tool\ndef f(who: list[ToolContext]): ...", "inside another type"),
        ("@tool\ndef f(who: Holder | None = None): ...", "inside another type"),
        ("@tool\ndef f(who: dict[str, tuple[Mine, int]]): ...", "inside another type"),
        ("@tool\ndef f(who: ToolContext | dict): ...", "inside another type"),
        ("@tool\ndef f(who: pydantic.json_schema.SkipJsonSchema[Holder] = None): ...", "inside another type"),
        ("@tool\ndef f(context=None): ...", "the model would set context"),
        ("@dataclasses.dataclass(frozen=True)\nclass M(Mine): more: int\n@tool\ndef f(m: M): ...", "'more'"),
        ("@tool\ndef f(order: 'Missing'): ...", "Missing"),
        ("@tool\ndef f(lock: threading.Event): ...", "Event"),
        ("@tool\n@careless\ndef g(): ...\nf = g; del g", "functools.wraps"),
        ("@careless\n@tool\ndef f(): ...\n@tool\ndef g(): ...", "functools.wraps"),
        ("@tool\nclass f: ...", "mark an instance"),
        ("@tool(tenants=[])\ndef f(): ...", "tenants"),
        ("@tool(needs_approval=lambda input: True)\ndef f(): ...", "needs_approval"),
    ],
)
def test_a_function_that_cannot_be_a_tool_stops_start_up_with_its_name_and_the_cause(load, source, cause):
    with pytest.raises(SetupError, match=rf"(?s)the tool f .*{cause}"):
        load(source)


def test_a_module_that_fails_to_import_stops_start_up_with_the_place(load):
    with pytest.raises(SetupError, match=r"KeyError: 'unset' .*tools_under_test.*line"):
        load("{}['unset']")


@pytest.mark.parametrize(
    "source",
    [
        "@tool\n@plain\nasync def f(n: int): return [n]",
        "@plain\n@tool\nasync def f(n: int): return [n]",
        "@tool\n@functools.cache\ndef f(n: int, /) -> 'OnlyForTypeCheckers': return [n]",
        "@tool\ndef f(n: int = pydantic.Field(gt=0), json=0, _id=0, model_config=0): yield n",
        "@tool\nasync def f(n: int): yield n",
        "@tool\n@plain\nasync def f(n: int): yield n",
        "@tool\ndef f(n: int): return map(int, [n])",
        "async def g(first, n: int, c: 'ToolContext'): return [n * first]\nf = tool(functools.partial(g, 1))",
        "class F:\n  async def __call__(self, n: int, c: 'ToolContext'): return [n]\nf = tool(F())",
        "class F:\n  def f(self, n: int): return [n]\nother_name = tool(F().f)",
        "class F:\n  @tool\n  def f(self, n: int): return [n]\nbound = F().f",
        "f = tool(lambda n: [n])",
        "@tool(name='f')\ndef g(n: int): return [n]\nalias = g",
    ],
)
async def test_ordinary_python_works_as_a_tool(load, source):
    assert await run(load(source), n=7) == "[7]"


async def test_one_function_can_be_two_tools_with_their_own_options(load):
    toolbox = load("@tool(needs_approval=True)\ndef f(): return 'ran'\nfree = tool(f, name='g')")
    assert (pick(toolbox).needs_approval, pick(toolbox, "g").needs_approval) == (True, False)
    assert await run(toolbox, "g") == "ran"


async def test_what_a_partial_fixes_is_hidden_from_the_model(load):
    toolbox = load('''
        def query(text: str, database: str):
            """Search."""
            return database
        f = tool(functools.partial(query, database="of-acme"))
    ''')
    assert pick(toolbox).definition["description"] == "Search."
    assert "database" not in json.dumps(pick(toolbox).definition)
    assert await run(toolbox, text="") == "of-acme"
    with pytest.raises(ToolFailed, match="database: unknown field"):
        await run(toolbox, text="", database="of-other")


@pytest.mark.parametrize(
    ("returned", "content"),
    [
        ("None", NO_OUTPUT),
        ("' '", NO_OUTPUT),
        ("[]", "[]"),
        ("'a\\ud800'", "a\ufffd"),
        ("b'caf\\xc3\\xa9 \\xff'", "café \ufffd"),
        (
            "{'on': datetime.date(2027, 1, 2), 'sum': decimal.Decimal('1.10')}",
            '{"on":"2027-01-02","sum":"1.10"}',
        ),
        ("{1: {2: 3}.values(), 'big': 2**70}", '{"1":[3],"big":1180591620717411303424}'),
        ("[float('nan'), 2**70]", '["NaN",1180591620717411303424]'),
        ("[KeyError, len][1]", "<built-in function len>"),
        ("{'type': 'text', 'text': 'Hi'}", [{"type": "text", "text": "Hi"}]),
    ],
)
async def test_whatever_a_tool_returns_is_a_result(load, returned, content):
    assert await run(load(f"@tool\ndef f(): return {returned}")) == content


@pytest.mark.parametrize(
    ("body", "told"),
    [
        ("return itertools.repeat('more' * 100)", "ran, but its result is over the limit"),
        ("loop = []; loop.append(loop); return loop", "ran, but its result can't be written"),
        ("raise tidewire.ToolError('No order 7.')", r"^No order 7\.$"),
        ("raise tidewire.ToolError()", "gave no reason"),
        ("raise SystemExit(1)", "failed with SystemExit"),
        ("raise TimeoutError", "failed with TimeoutError"),
        ("raise StopIteration", "failed with (StopIteration|RuntimeError)"),
        ("raise asyncio.CancelledError", "failed with CancelledError"),
    ],
)
@pytest.mark.parametrize("kind", ["def", "async def"])
async def test_the_model_is_told_how_a_tool_went_wrong(load, kind, body, told):
    with pytest.raises(ToolFailed, match=told):
        await run(load(f"@tool\n{kind} f(): {body}"))


async def test_an_exceptions_text_reaches_neither_the_model_nor_the_log_but_its_traceback_is_logged(load):
    toolbox = load("def fetch(url): raise OSError(url)\n@tool\ndef f(): fetch('/?api_key=' + 'SEC' + 'RET')")
    with capture_logs() as logs, pytest.raises(ToolFailed) as failure:
        await run(toolbox)
    assert str(failure.value) == "The tool failed with OSError."
    (warning,) = [entry for entry in logs if entry["log_level"] != "debug"]
    assert "in fetch" in warning["traceback"] and "SECRET" not in str(warning)


async def test_checking_an_input_does_not_run_the_tool(load):
    tool = pick(load("@tool(needs_approval=True)\ndef f(n: int): started.append(n)"))
    await tool.check({"n": 1})
    with pytest.raises(ToolFailed, match="Invalid input: n"):
        await tool.check({"n": "many"})
    assert tool.needs_approval and load.module.started == []


@pytest.mark.parametrize(
    ("named", "setting", "keys", "allowed"),
    [
        (None, "", ["acme"], {"acme"}),
        (None, "", ["acme", "other"], set()),
        (None, "", [], set()),
        (None, " other, third", ["acme", "other"], {"other"}),
        (None, "*", ["acme", "other"], {"acme", "other"}),
        (["other"], "*", ["acme", "other"], {"other"}),
        ("acme-eu", "", ["acme"], set()),
        (("*",), "other", ["acme", "other"], {"acme", "other"}),
    ],
)
def test_a_tool_serves_the_tenants_that_it_names_or_else_those_of_the_setting(
    load, named, setting, keys, allowed
):
    api_keys = ",".join(f"{tenant}:{key}" for tenant, key in zip(keys, (KEY, OTHER_KEY), strict=False))
    toolbox = load(f"@tool(tenants={named!r})\ndef f(): ...", tool_tenants=setting, api_keys=api_keys)
    for tenant in allowed:
        assert toolbox.pick(["f"], tenant).keys() == {"f"}
    for tenant in {"acme", "other"} - allowed:
        with pytest.raises(tidewire.TidewireError, match="`tenants`" if named else "TIDEWIRE_TOOL_TENANTS"):
            toolbox.pick(["f"], tenant)


def test_a_worker_without_the_keys_serves_the_tenant_that_the_api_knows_as_its_only_one(load):
    assert load("@tool\ndef f(): ...", api_keys="").pick(["f"], "acme", sole=True).keys() == {"f"}


async def test_http_tools_take_tenants_and_approval_and_refuse_what_the_api_would(tmp_path):
    def load(**fields):
        entry = {"name": "f", "url": "http://127.0.0.1/", "input_schema": {}, **fields}
        (path := tmp_path / "tools.json").write_text(json.dumps([entry]))
        return Toolbox(Settings(_env_file=None, http_tools=path, webhook_secret=WEBHOOK_SECRET))

    toolbox = load(tenants=["acme"], needs_approval=True)
    assert pick(toolbox).needs_approval and pick(toolbox).definition["input_schema"] == {"type": "object"}
    with pytest.raises(tidewire.TidewireError, match="may not use f"):
        toolbox.pick(["f"], "other")
    with pytest.raises(SetupError, match=r"\[0\]\.input_schema: must have the type"):
        load(input_schema={"type": "string"})


GATED = """
    @tool
    def f(context: ToolContext):
        started.append(context.tenant)
        gate.wait()
        return threading.get_ident()

    @tool
    def quick():
        return "done"
"""


async def test_many_calls_share_a_few_threads_and_tenants_take_turns(load):
    toolbox = load(GATED, tool_threads=2)
    other = tidewire.ToolContext(**FORGED)
    calls = [asyncio.create_task(run(toolbox, context=context)) for context in [CONTEXT] * 50 + [other]]
    await eventually(lambda: len(load.module.started) == 2)
    calls.pop(10).cancel()
    load.module.gate.set()
    assert len(set(await asyncio.gather(*calls))) == 2
    assert len(load.module.started) == 50 and "other" in load.module.started[:25]


async def test_waiting_for_a_thread_does_not_use_up_the_time_limit(load):
    toolbox = load("@tool\ndef f(): time.sleep(0.02); return 'done'", tool_threads=1, tool_timeout_s=1)
    assert set(await asyncio.gather(*(run(toolbox) for _ in range(60)))) == {"done"}


async def test_an_async_tool_that_runs_past_its_limit_is_stopped(load):
    source = "@tool\nasync def f():\n  try: await asyncio.sleep(600)\n  finally: gate.set()"
    with pytest.raises(ToolFailed, match=r"timed out after 0\.3 seconds; its outcome is unknown"):
        await run(load(source, tool_timeout_s=0.3))
    await eventually(load.module.gate.is_set)


async def test_a_tool_that_hangs_takes_no_more_threads_and_stops_no_other(load):
    toolbox = load(GATED, tool_threads=2, tool_timeout_s=0.5)
    *hung, quick = await asyncio.gather(
        *(run(toolbox) for _ in range(5)), run(toolbox, "quick"), return_exceptions=True
    )
    assert ["timed out after" in str(failure) for failure in hung] == [True, True, False, False, False]
    assert "was not run" in str(hung[-1]) and len(load.module.started) == 2 and quick == "done"
    load.module.gate.set()

    async def works_again():
        (outcome,) = await asyncio.gather(run(toolbox), return_exceptions=True)
        return isinstance(outcome, str)

    await eventually(works_again)


async def test_nothing_passes_from_one_call_to_the_next_on_a_thread(load):
    source = """
        user = contextvars.ContextVar("user", default=None)
        @tool
        def f(context: ToolContext):
            seen = [user.get(), context.metadata.pop("user")]
            user.set("someone")
            return seen
    """
    toolbox = load(source, tool_threads=1)
    assert [await run(toolbox), await run(toolbox)] == ["[null,7]"] * 2
