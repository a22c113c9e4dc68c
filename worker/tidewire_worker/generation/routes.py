"""Choose the route for each attempt of one generation. No I/O."""

from collections.abc import Callable

from tidewire.protocol.fold import text_of
from tidewire_core.generation.plan import Route
from tidewire_core.generation.recovery import Failure
from tidewire_core.generation.state import State


class Routes:
    """`every` is in order of preference, and `paced` is the one that admission chose."""

    def __init__(
        self, state: State, every: list[Route], paced: Route | None, is_last_resort: Callable[[Route], bool]
    ) -> None:
        self._state = state
        self._every = every
        self._is_last_resort = is_last_resort
        usable = self._usable()
        self.current = paced if paced and paced in usable else (usable or every)[0]

    def move_to(self, route: Route) -> None:
        self.current = route

    def after(self, failure: Failure) -> Route | None:
        """The route to try at once. A passing fault other than an overload needs another upstream."""
        any_will_do = failure.overload or not failure.retryable
        later = self._usable(self._every[self._every.index(self.current) + 1 :])
        return next((r for r in later if any_will_do or r.credential != self.current.credential), None)

    @property
    def has_better(self) -> bool:
        """Whether a route that is preferred to the current one may yet work."""
        return bool(self._usable(self._every[: self._every.index(self.current)]))

    def set_aside(self) -> None:
        """The current route won't take this request, however often it is asked."""
        self._state.set_aside.append(list(self.current))

    def _usable(self, routes: list[Route] | None = None) -> list[Route]:
        return [
            route
            for route in (self._every if routes is None else routes)
            if list(route) not in self._state.set_aside
            and not (self._is_last_resort(route) and self._speakers() - {route.credential})
        ]

    def _speakers(self) -> set[str]:
        """The upstreams whose text viewers have seen in this turn. Another provider may not follow them."""
        state = self._state
        attempts = [attempt for attempt in state.attempts if attempt.turn == state.turns_finished]
        speakers = {each.upstream for each in attempts if text_of([{"content": each.dropped or []}])}
        if attempts and state.unfinished and text_of([state.unfinished.build()]):
            speakers.add(attempts[-1].upstream)
        return speakers
