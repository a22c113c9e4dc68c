"""Pub/sub is the fast path and may drop anything; the log is the repair.

A published frame names its predecessor, and goes to the cohort that is exactly there. Any other cohort
reads the log until it is level again. So does a cohort that has heard nothing for a while, since a lost
last frame leaves no gap to see.
"""

from functools import partial

import structlog
from prometheus_client import Counter, Gauge

from tidewire.errors import TidewireError, Unavailable
from tidewire.protocol.events import merge, reset
from tidewire.protocol.jsonio import dumps
from tidewire_core.control.generations import Generations
from tidewire_core.generation import cursors
from tidewire_core.hub.backlog import Backlog
from tidewire_core.hub.listeners import Cause, Listener, Listeners
from tidewire_core.hub.places import Places
from tidewire_core.hub.results import Result
from tidewire_core.hub.revoked import Revoked
from tidewire_core.hub.topic import Topic
from tidewire_core.hub.viewer import Cohort, Viewer
from tidewire_core.service.process import Tasks, unique_name
from tidewire_core.store import channels
from tidewire_core.store.fleet import viewers
from tidewire_core.store.life import logs
from tidewire_core.store.life.logs import PageKind
from tidewire_core.store.store import Shard

log = structlog.get_logger()

RECHECK_S = 2
_READS_AT_ONCE = 200
# Redis loses a publish only with its connection, and then every listener is told. Rechecking a few in each
# round guards against a proxy that loses one, at a cost that doesn't grow with their number.
_LISTENERS_RECHECKED = 20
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
        self.revoked = Revoked(generations)
        self.places = Places(self.store.settings)
        self._name = unique_name()
        self._subscriber = channels.subscriber(self.store, self._on_message, self._on_listening)
        self._topics: dict[bytes, Topic] = {}
        self._listeners = Listeners()
        self._backlogs = {shard: Backlog() for shard in self.store.shards}
        self._need_viewers: set[Topic] = set()  # those that are cancelled when nobody watches
        self._newly_watched: list[str] = []
        self._reported = 0

    def start(self) -> None:
        self.tasks.repeat(self._subscriber.listen, 0.2)
        for shard in self.store.shards:
            self.tasks.repeat(partial(self._catch_up, shard), 0)
        for channel in self.revoked.channels:
            self._subscriber.add(channel)
        self.revoked.start(self.tasks)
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

    def is_serving(self, id: str) -> bool:
        """Whether a generation has viewers here and is known to exist."""
        topic = self._topics.get(channels.of_frames(self.store, id))
        return topic is not None and topic.exists and bool(topic.cohorts)

    def listen(self, channel: bytes, listener: Listener) -> None:
        """Call `listener` whenever something may have been published on a channel."""
        if self._listeners.add(channel, listener):
            self._subscriber.add(channel)

    def unlisten(self, channel: bytes, listener: Listener) -> None:
        if self._listeners.remove(channel, listener):
            self._subscriber.remove(channel)

    def _on_message(self, channel: bytes, entry: bytes) -> None:
        topic = self._topics.get(channel)
        if topic is None:
            self._listeners.notify(channel, Cause.PUBLISHED)
            self.revoked.on_published(channel)
            return
        previous, cursor, events = entry.split(b" ", 2)
        topic.heard, topic.latest = True, cursor
        level = topic.cohorts.get(previous)
        if level is not None:
            level = topic.advance(level, cursor, events)
        if level is None or len(topic.cohorts) > 1:
            for cohort in topic.behind(cursor):
                self._mark(topic, cohort)

    def _on_listening(self, channel: bytes) -> None:
        if topic := self._topics.get(channel):
            topic.listening, topic.latest = True, cursors.UNKNOWN
            for cohort in topic.cohorts.values():
                self._mark(topic, cohort)
        self._listeners.notify(channel, Cause.RECONNECTED)

    def _mark(self, topic: Topic, cohort: Cohort) -> None:
        self._backlog_of(topic).add(topic, cohort)

    def _backlog_of(self, topic: Topic) -> Backlog:
        return self._backlogs[self.store.shard_of(topic.id)]

    async def _recheck(self) -> None:
        for topic in list(self._topics.values()):
            if not topic.cohorts:
                del self._topics[topic.channel]
                self._subscriber.remove(topic.channel)
            elif not topic.heard:
                for cohort in topic.cohorts.values():
                    self._mark(topic, cohort)
            topic.heard = False
        self._listeners.recheck(_LISTENERS_RECHECKED)

    async def _note_watched(self) -> None:
        self._need_viewers = {topic for topic in self._need_viewers if topic.cohorts}
        self._tell_store_of([topic.id for topic in self._need_viewers])

    def _tell_store_of(self, watched: list[str]) -> None:
        """Nothing waits for this, or a shard that is away would make the others' viewers look absent."""
        if watched:
            self.tasks.spawn(viewers.note_watched(self.store, watched, slack_ms=1000))

    async def _report(self) -> None:
        count = sum(
            len(cohort.viewers) for topic in self._topics.values() for cohort in topic.cohorts.values()
        )
        VIEWERS.set(count)
        if count or self._reported:
            await viewers.report_count(self.store, self._name, count)
            self._reported = count

    async def _catch_up(self, shard: Shard) -> None:
        """One page for each of the cohorts that have waited longest, so that no long log delays the rest."""
        backlog = self._backlogs[shard]
        taken = await backlog.take(_READS_AT_ONCE)
        asked = [(topic.id, cohort.cursor) for cohort, topic in taken]
        done = 0
        try:
            pages = await logs.read(shard, asked)
            for (cohort, topic), (_, cursor), page in zip(taken, asked, pages, strict=False):
                try:
                    self._serve(topic, cohort, cursor, page)
                except Exception as error:  # one unreadable generation mustn't hold up the others
                    topic.dismiss(cohort, _as_told(topic, error))
                done += 1
        finally:
            backlog.put_back(taken[done:])
        if self._newly_watched:
            # These viewers may be gone before the next round of `_note_watched`, and their visit counts.
            self._tell_store_of(self._newly_watched)
            self._newly_watched = []

    def _serve(self, topic: Topic, cohort: Cohort, cursor: bytes, page: logs.Page) -> None:
        topic.exists = page.kind is not PageKind.MISSING
        if page.needs_a_viewer and topic not in self._need_viewers:
            self._need_viewers.add(topic)
            self._newly_watched.append(topic.id)
        if topic.cohorts.get(cursor) is not cohort:
            # Live frames moved these viewers meanwhile. What was read is stale, but may reach further.
            if page.entries:
                for moved in topic.cohorts.values():
                    self._mark(topic, moved)
        elif page.entries:
            events, at = page.unpack()
            afresh = page.kind is PageKind.RESET
            self._send(topic, cohort, at, dumps(merge(events)), more=page.more, afresh=afresh)
        elif page.kind in (PageKind.RESULT, PageKind.MISSING):
            # One that Redis no longer has may be in the database, or may have been deleted since its result
            # was loaded. So only viewers who are partway through it go on without another look.
            if topic.result and (topic.exists or not topic.result.page_after(cursor).is_first):
                self._send_result(topic, cohort, topic.result)
            elif not topic.loading:
                topic.loading = True
                self.tasks.spawn(self._load_result(topic))

    async def _load_result(self, topic: Topic) -> None:
        """This has a task of its own, so that a slow database holds up nobody else's frames.

        If the result can't be had yet, the next recheck of the topic comes back here.
        """
        try:
            record = await self.generations.fetch(topic.id)
            if record.outcome is None:  # Redis has lost the end, and the worker will store it again
                return
            topic.result = Result.of(record)
            for cohort in list(topic.cohorts.values()):
                if topic.cohorts.get(cohort.cursor) is cohort:
                    self._send_result(topic, cohort, topic.result)
        except Unavailable:
            pass
        except Exception as error:
            topic.result, told = None, _as_told(topic, error)
            for cohort in list(topic.cohorts.values()):
                topic.dismiss(cohort, told)
        finally:
            topic.loading = False

    def _send_result(self, topic: Topic, cohort: Cohort, result: Result) -> None:
        page = result.page_after(cohort.cursor)
        self._send(topic, cohort, page.cursor, page.events, more=True, afresh=page.is_first)

    def _send(
        self, topic: Topic, cohort: Cohort, cursor: bytes, events: bytes, *, more: bool, afresh: bool
    ) -> None:
        CATCH_UPS.inc()
        if afresh and cohort.cursor != cursors.START:
            events = b"[%b,%b" % (_RESET, events[1:])
        # Frames that were published while the log was being read are usually in what was read.
        missed = self._backlog_of(topic).discard(cohort) and cursor != topic.latest
        if (there := topic.advance(cohort, cursor, events)) and (more or missed):
            self._mark(topic, there)


def _as_told(topic: Topic, error: Exception) -> TidewireError:
    """What a topic's viewers are told of an error. An unexpected one goes to the log instead."""
    if isinstance(error, TidewireError):
        return error
    log.error("can't read a generation", generation=topic.id, exc_info=error)
    return TidewireError("api_error", "This generation can't be read.")
