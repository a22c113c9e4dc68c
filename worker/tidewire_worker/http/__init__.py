"""The worker's HTTP clients.

`client.py` is httpx as it comes. The rest is a transport for httpx that reads thousands of streams at once:

    transport   sends a request on a pooled or new connection, and returns at the response's headers
    body        hands the rest to a callback, and can leave the socket unread for a window
    exchange    sends one request, and reads the headers of its response
    messages    turns a request into bytes, and bytes into a response
    pool        keeps idle connections
    dialer      opens a connection, directly or through one of the `proxies`
    connection  is a non-blocking socket, with any `tls` on it
"""
