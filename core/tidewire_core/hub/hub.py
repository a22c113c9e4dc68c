"""Pub/sub is the fast path and may drop anything; the log is the repair.

A published frame names its predecessor, and goes to the cohort that is exactly there. Any other cohort
reads the log until it is level again. So does a cohort that has heard nothing for a while, since a lost
last frame leaves no gap to see.
"""

import asyncio
from collections.abc import Callable
from itertools import islice

import structlog
from prometheus_client import Counter, Gauge

from tidewire.errors import TidewireError, Unavailable
from tidewire.protocol.events import merge, paginate, reset
from tidewire.protocol.jsonio import dumps
from tidewire_core.control.generations import Generations
from tidewire_core.generation import cursors
from tidewire_core.hub.topic import Topic
from tidewire_core.hub.viewer import Cohort, Viewer
from tidewire_core.service.process import Tasks, unique_name
from tidewire_core.store import channels, logs, viewers
from tidewire_core.store.logs import PageKind

log = structlog.get_logger()

RECHECK_S = 2
_READS_AT_ONCE = 200
_RESET = dumps(reset(0))

CATCH_UPS = Counter(
    "tidewire_catch_ups", "Pages of a log or a result that were read and sent, however widely"
)
VIEWERS = Gauge("tidewire_viewers", "Viewers of generations in this process")


class Hub:
    def __init__(self, generations: Generations) -> None:
        self.generations = generations
        self.store = generations.store
        self.tasks = Tasks()
        self._name = unique_name()
        self._subscriber = channels.subscriber(self.store, self._on_message, self._on_listening)
        self._topics: dict[bytes, Topic] = {}
        self._listeners: dict[bytes, set[Callable[[], None]]] = {}
        self._behind: dict[Cohort, Topic] = {}
        self._need_viewers: set[Topic] = set()  # those that are cancelled when nobody watches
        self._wake = asyncio.Event()
        self._reported = 0

    def start(self) -> None:
        self.tasks.repeat(self._subscriber.listen, 0.2)
        self.tasks.repeat(self._catch_up, 0)
        self.tasks.repeat(self._recheck, RECHECK_S)
        self.tasks.repeat(self._note_watched, 1)
        self.tasks.repeat(self._report, 3)

    def watch(self, viewer: Viewer) -> None:
        """Send a viewer everything after its cursor, until the end or `leave`."""
        channel = channels.of_frames(self.store, viewer.id)
        topic = self._topics.get(channel)
        if topic is None:
            topic = self._topics[channel] = Topic(viewer.id, channel)
            self._subscriber.add(channel)
        cohort = topic.add(viewer)
        if topic.listening and len(cohort.viewers) == 1:
            self._mark(topic, cohort)

    def leave(self, viewer: Viewer) -> None:
        """Stop writing to a viewer. Its cursor is kept, so `watch` takes it up again."""
        if topic := self._topics.get(channels.of_frames(self.store, viewer.id)):
            topic.remove(viewer)

    def listen(self, channel: bytes, listener: Callable[[], None]) -> None:
        """Call `listener` whenever something may have been published on a channel."""
        if channel not in self._listeners:
            self._subscriber.add(channel)
        self._listeners.setdefault(channel, set()).add(listener)

    def unlisten(self, channel: bytes, listener: Callable[[], None]) -> None:
        listeners = self._listeners.get(channel, set())
        listeners.discard(listener)
        if not listeners and self._listeners.pop(channel, None) is not None:
            self._subscriber.remove(channel)

    def _on_message(self, channel: bytes, entry: bytes) -> None:
        topic = self._topics.get(channel)
        if topic is None:
            self._notify(channel)
            return
        previous, cursor, events = entry.split(b" ", 2)
        topic.heard = True
        level = topic.cohorts.get(previous)
        if level is not None:
            level = topic.advance(level, cursor, events)
        if level is None or len(topic.cohorts) > 1:
            for cohort in topic.behind(cursor):
                self._mark(topic, cohort)

    def _on_listening(self, channel: bytes) -> None:
        if topic := self._topics.get(channel):
            topic.listening = True
            for cohort in topic.cohorts.values():
                self._mark(topic, cohort)
        self._notify(channel)

    def _notify(self, channel: bytes) -> None:
        for listener in list(self._listeners.get(channel, ())):
            listener()

    def _mark(self, topic: Topic, cohort: Cohort) -> None:
        self._behind[cohort] = topic
        self._wake.set()

    async def _recheck(self) -> None:
        for topic in list(self._topics.values()):
            if not topic.cohorts:
                del self._topics[topic.channel]
                self._subscriber.remove(topic.channel)
            elif not topic.heard:
                for cohort in topic.cohorts.values():
                    self._mark(topic, cohort)
            topic.heard = False
        for channel in list(self._listeners):
            self._notify(channel)

    async def _note_watched(self) -> None:
        self._need_viewers = {topic for topic in self._need_viewers if topic.channel in self._topics}
        if watched := [topic.id for topic in self._need_viewers if topic.cohorts]:
            await viewers.note_watched(self.store, watched, slack_ms=1000)

    async def _report(self) -> None:
        count = sum(
            len(cohort.viewers) for topic in self._topics.values() for cohort in topic.cohorts.values()
        )
        VIEWERS.set(count)
        if count or self._reported:
            await viewers.report_count(self.store, self._name, count)
            self._reported = count

    async def _catch_up(self) -> None:
        """One page for each of the cohorts that have waited longest, so that no backlog delays the rest."""
        if not self._behind:
            self._wake.clear()
            await self._wake.wait()
        asked = [
            (topic, cohort, cohort.cursor) for cohort, topic in islice(self._behind.items(), _READS_AT_ONCE)
        ]
        for _, cohort, _ in asked:
            del self._behind[cohort]
        done = 0
        try:
            pages = await logs.read(self.store, [(topic.id, cursor) for topic, _, cursor in asked])
            for (topic, cohort, cursor), page in zip(asked, pages, strict=False):
                try:
                    await self._serve(topic, cohort, cursor, page)
                except Unavailable:
                    raise
                except TidewireError as error:
                    topic.dismiss(cohort, error)
                except Exception:  # one unreadable generation mustn't hold up the others
                    log.exception("can't read a generation", generation=topic.id)
                    topic.dismiss(cohort, TidewireError("api_error", "This generation can't be read."))
                done += 1
        finally:
            self._behind = {cohort: topic for topic, cohort, _ in asked[done:]} | self._behind

    async def _serve(self, topic: Topic, cohort: Cohort, cursor: bytes, page: logs.Page) -> None:
        if page.needs_a_viewer:
            self._need_viewers.add(topic)
        # A generation that Redis no longer has may be in the database. If not, fetching it says so.
        stored = page.kind in (PageKind.RESULT, PageKind.MISSING)
        if page.kind is PageKind.MISSING and topic.result:
            await self.generations.fetch_plan(topic.id)
        if stored and topic.result is None:
            topic.result = await self._unfold_result(topic.id)
        if topic.cohorts.get(cursor) is not cohort:
            # Live frames moved these viewers meanwhile. What was read is stale, but may reach further.
            if page.entries:
                for moved in topic.cohorts.values():
                    self._mark(topic, moved)
            return
        if stored and topic.result:
            order, pages = topic.result
            held = cursors.page_of(cursor, order)
            number = held + 1 if held is not None and held + 1 < len(pages) else 0
            at = cursors.of_end(order) if number == len(pages) - 1 else cursors.of_page(order, number)
            self._send(topic, cohort, at, pages[number], more=True, afresh=number == 0)
        elif page.entries:
            events, at = page.unpack()
            self._send(
                topic, cohort, at, dumps(merge(events)), more=page.more, afresh=page.kind is PageKind.RESET
            )

    def _send(
        self, topic: Topic, cohort: Cohort, cursor: bytes, events: bytes, *, more: bool, afresh: bool
    ) -> None:
        CATCH_UPS.inc()
        if afresh and cohort.cursor != cursors.START:
            events = b"[%b,%b" % (_RESET, events[1:])
        marked = self._behind.pop(cohort, None) is not None
        if (there := topic.advance(cohort, cursor, events)) and (more or marked):
            self._mark(topic, there)

    async def _unfold_result(self, id: str) -> tuple[int, list[bytes]]:
        record = await self.generations.fetch(id)
        if record.outcome is None:
            raise Unavailable("Redis lost this generation's end; its worker will store it again.")
        state = record.state()
        events = state.replay(record.options.get("display"), started=bool(state.attempts))
        return record.order, paginate([*events, record.outcome])
