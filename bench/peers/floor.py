"""The least that a fan-out can cost: one send() of ready bytes for each viewer, and nothing else.

A viewer names its room as its path. A line on the control connection is a room, a space and the text.
"""

import socket
import sys

from tidewire_core.service.process import raise_open_file_limit

raise_open_file_limit()
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])), backlog=16384)
viewers = {}
while True:
    connection, _ = listener.accept()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    opening = connection.recv(4096)
    if opening == b"control":
        break
    if opening:
        viewers.setdefault(opening.split()[1][1:], []).append(connection.send)
        connection.send(b"HTTP/1.1 101 Switching Protocols\r\n\r\n")

connection.send(b"\n")
for line in connection.makefile("rb"):
    room, _, text = line[:-1].partition(b" ")
    frame = b"\x81\x7e" + len(text).to_bytes(2) + text
    for send in viewers[room]:
        send(frame)
