"""A bug for the chaos run to catch: the hub passes a frame on without checking its predecessor."""

from tidewire_core.hub.hub import Hub

correct = Hub._on_message


def careless(hub, channel, entry):
    topic = hub._topics.get(channel)
    if topic and len(topic.cohorts) == 1 and b"-" not in topic.cohorts:
        entry = next(iter(topic.cohorts)) + entry[entry.index(b" ") :]
    correct(hub, channel, entry)


Hub._on_message = careless
