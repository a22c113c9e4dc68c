"""The store is the only code that speaks to Redis."""

import re

from tests.harness.processes import ROOT

STORE = ROOT / "core" / "tidewire_core" / "store"
SOURCES = [
    path for part in ("api", "broadcaster", "cli", "core", "worker") for path in (ROOT / part).rglob("*.py")
]


def test_each_operation_is_called_from_one_module_of_the_store():
    lua = "".join(path.read_text() for path in STORE.rglob("*.lua"))
    operations = re.findall(r"^define\('(\w+)'", lua, re.MULTILINE)
    assert operations
    texts = {path: path.read_text() for path in SOURCES}
    for name in operations:
        calls = re.compile(rf'(run\(\s*(store, )?|operation=)"{name}"')
        assert [STORE in path.parents for path, text in texts.items() if calls.search(text)] == [True], name


def test_no_other_code_names_a_key_or_sends_a_command():
    speakers = {path for path in SOURCES if re.search(r'link\.call\(|\.keys\("', path.read_text())}
    assert speakers and [path for path in speakers if STORE not in path.parents] == []
