"""Read a response as a worker does, with no socket and no Redis."""

from tidewire.protocol.fold import Fold
from tidewire.protocol.jsonio import RawObject
from tidewire_core.generation.state import State
from tidewire_worker.generation.continuation import Continuation
from tidewire_worker.generation.reader import Reader
from tidewire_worker.generation.room import Room


class NoWindow:
    def push(self, at_once=False):
        pass

    def save_soon(self):
        pass

    def set_reading(self, reading):
        pass


def feed(state, chunks, model="m", request=None):
    """One attempt, which continues the state's unfinished message if it has one."""
    request = request or RawObject('{"max_tokens": 999, "messages": [1]}')
    continuation = state.unfinished and Continuation(state.unfinished, request, model)
    reader = Reader(state, state.begin_attempt(model, "primary", 1), NoWindow(), Room(10**9), continuation)
    if not any(reader.feed(chunk) for chunk in chunks if chunk):
        reader.finish()


def read(chunks):
    feed(state := State(), chunks)
    assert Fold(state.pending).messages == state.fold.messages
    return state.fold.messages
