"""When a window reads its socket and sends its events, on a clock that the test turns."""

from collections import defaultdict

from tidewire.protocol.events import block_delta, block_start, block_stop
from tidewire_cli.simulator.streams import encode
from tidewire_core.generation.state import State
from tidewire_worker.frames.window import Window
from tidewire_worker.generation.reader import Reader
from tidewire_worker.generation.room import Room


class Stream:
    """It stands on every side of a window: as its clock, its socket and its outbox."""

    def __init__(self, offset=None):
        self.now, self.due = 0, defaultdict(list)
        self.muted, self.unread, self.wake_ups = False, b"", 0
        self.frames, self.changed, self.state = [], False, State()
        window = Window(self, self.state, self, offset)
        window.read_from(self)
        self.reader = Reader(
            self.state, self.state.begin_attempt("m", "primary", 1), window, Room(9999), None
        )

    def tick(self):
        return self.now

    def next_tick(self):
        return self.now + 1

    def at(self, tick, callback):
        self.due[tick].append(callback)

    def mute(self, muted):
        self.muted = muted

    def read_now(self):
        unread, self.unread = self.unread, b""
        return not (unread and self.reader.feed(unread))

    def mark_changed(self):
        return False

    def send(self):
        self.frames.append((self.now, self.state.take_events()))

    def arrive(self, *events):
        for event in events:
            self.unread += encode(event)
            if not self.muted:
                self.wake_ups += 1
                self.read_now()

    def run(self, ticks, event=None):
        """Two events arrive in each tick."""
        for _ in range(ticks):
            self.arrive(*[event] * 2 if event else ())
            self.now += 1
            for callback in self.due.pop(self.now, ()):
                callback(self.now)


def thinking(offset=None):
    stream = Stream(offset)
    stream.arrive({"type": "message_start", "message": {}}, block_start(0, {"type": "thinking"}))
    stream.arrive(block_delta(0, "thinking_delta", "hm "))
    return stream


def test_thinking_wakes_nobody_and_takes_one_frame_a_window():
    stream = thinking()
    stream.run(20, block_delta(0, "thinking_delta", "hm "))
    assert stream.wake_ups == 3
    assert [tick for tick, _ in stream.frames] == list(range(0, 21, 2))


def test_a_stream_that_begins_on_another_tick_joins_its_own_with_one_short_window():
    for offset, ticks in ((0, [0, 2, 4, 6]), (1, [0, 1, 3, 5])):
        stream = thinking(offset)
        stream.run(6, block_delta(0, "thinking_delta", "hm "))
        assert [tick for tick, _ in stream.frames] == ticks


def test_the_first_word_after_thinking_waits_for_a_tick_at_most_and_later_ones_for_their_window():
    word = block_delta(1, "text_delta", "word ")
    for ticks in (4, 5):
        stream = thinking()
        stream.run(ticks, block_delta(0, "thinking_delta", "hm "))
        stream.arrive(block_stop(0), block_start(1, {"type": "text"}), word)
        stream.run(1)
        assert stream.frames[-1][0] == ticks + 1 and word in stream.frames[-1][1]
        stream.run(6, word)
        assert [tick - ticks for tick, _ in stream.frames[-4:]] == [1, 3, 5, 7]


def test_after_a_quiet_spell_the_socket_wakes_the_reader_again():
    stream = thinking()
    stream.run(15)
    assert not stream.muted and not stream.due
