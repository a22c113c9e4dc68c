"""Runs the Node tests in `js/` against the system, and checks the npm package."""

import json

import pytest

from tests.harness.processes import ROOT, clean_env, program, run
from tests.harness.system import KEY

CLIENT = ROOT / "clients/js"


@pytest.mark.parametrize("name", ["client", "anthropic", "ai-sdk"])
async def test_node(system, name):
    env = clean_env(TIDEWIRE_URL=system.url, TIDEWIRE_API_KEY=KEY, SIMULATOR_URL=system.simulator.url)
    result = await run(program("node"), "--test", ROOT / f"tests/clients/js/{name}.test.js", env=env)
    failures = result.stdout[result.stdout.find("not ok") :]
    assert result.returncode == 0, failures[:6000] + result.stderr


async def test_the_package_holds_the_client_and_types_that_are_up_to_date(tmp_path):
    compiled = await run(program("node"), ROOT / "node_modules/.bin/tsc", "-p", CLIENT, "--outDir", tmp_path)
    assert compiled.returncode == 0, compiled.stdout
    types = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert types == {path.name: path.read_text() for path in (CLIENT / "types").iterdir()}, (
        "run: npx tsc -p clients/js"
    )
    (packed,) = json.loads((await run(program("npm"), "pack", "--dry-run", "--json", cwd=CLIENT)).stdout)
    assert {"index.js", "react.js", "types/index.d.ts"} <= {file["path"] for file in packed["files"]}
    assert "dependencies" not in json.loads((CLIENT / "package.json").read_text())
