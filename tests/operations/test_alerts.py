"""The alert rules, the dashboard and the runbook."""

import json
import re
import subprocess

import yaml

from tests.harness.processes import ROOT, program

DEPLOY = ROOT / "deploy"


def promtool(*arguments):
    done = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_fires_when_it_should():
    promtool("test", "rules", DEPLOY / "alerts.test.yml")


def test_each_alert_has_a_test_and_an_entry_in_the_runbook():
    (group,) = yaml.safe_load((DEPLOY / "alerts.yml").read_text())["groups"]
    alerts = {rule["alert"] for rule in group["rules"]}
    assert set(re.findall(r'alertname="(\w+)"', (DEPLOY / "alerts.test.yml").read_text())) == alerts
    assert set(re.findall(r"(?m)^## (Tidewire\w+)$", (ROOT / "docs/how-to/runbook.md").read_text())) == alerts


def test_the_dashboards_queries_are_valid(tmp_path):
    panels = json.loads((DEPLOY / "dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", ())]
    rules = [{"record": "query", "expr": query.replace("$__rate_interval", "1m")} for query in queries]
    (tmp_path / "rules.yml").write_text(yaml.safe_dump({"groups": [{"name": "dashboard", "rules": rules}]}))
    assert rules
    promtool("check", "rules", "--lint=none", tmp_path / "rules.yml")
