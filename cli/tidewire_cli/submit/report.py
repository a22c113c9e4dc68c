"""Tell the operator how a submission is going, on stderr."""

import time
from collections import Counter
from typing import Self

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from tidewire_cli.submit.files import PROBLEMS_SHOWN, Result
from tidewire_cli.terminal import money, note

_LOG_EVERY_S = 10
# The API calls these completed too, though none is a whole answer.
_NOT_WHOLE = {
    "refusal": "refused",
    "max_tokens": "cut at max_tokens",
    "model_context_window_exceeded": "cut at the context window",
}


class Report:
    """A progress bar on a terminal; elsewhere, a line every few seconds."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._outcomes = Counter(completed=0)
        self._completed = self._unpriced = self._problems = 0
        self._usd = 0.0
        self._next_log = 0.0
        console = Console(stderr=True)
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        self._progress = Progress(*columns, console=console, disable=not console.is_terminal)
        self._bar = self._progress.add_task(self._spent, total=total)

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._progress.stop()

    @property
    def all_completed(self) -> bool:
        return self._completed == self._total

    @property
    def _spent(self) -> str:
        return f"{money(self._usd)} spent" + (f", and {self._unpriced} unpriced" if self._unpriced else "")

    def count(self, result: Result) -> None:
        self._outcomes[_NOT_WHOLE.get(result.stop_reason or "", result.status)] += 1
        self._completed += result.status == "completed"
        self._unpriced += result.cost_usd is None
        self._usd += result.cost_usd or 0
        self._progress.update(self._bar, advance=1, description=self._spent)

    def announce(self, custom_id: str, result: Result, error: str | None) -> None:
        """Count a line that has just ended, and name it if it has no whole answer."""
        self.count(result)
        problem = f"failed: {error}" if error else _NOT_WHOLE.get(result.stop_reason or "")
        if problem and self._problems < PROBLEMS_SHOWN:
            self._problems += 1
            note(f"{custom_id} {problem}")
        if self._progress.disable and time.monotonic() >= self._next_log:
            self._next_log = time.monotonic() + _LOG_EVERY_S
            note(f"{self._outcomes.total()} of {self._total} ended; {self._spent}")

    def summary(self) -> str:
        counts = [f"{count} {outcome}" for outcome, count in self._outcomes.items()]
        if not_run := self._total - self._outcomes.total():
            counts.append(f"{not_run} not run")
        return f"{', '.join(counts)}; {self._spent}"
