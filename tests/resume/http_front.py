"""A loopback port before a gRPC server, which can give a bare HTTP status or a reset instead."""

import contextlib
import select
import socket
import socketserver
import struct
import threading

# From RFC 9113.
PREFACE_BYTES = 24
HEADERS, RST_STREAM, SETTINGS = 1, 3, 4
ACK, END_STREAM, END_HEADERS = 1, 1, 4


def _frame(kind, flags, stream, payload=b""):
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def answering(status):
    header = b"\x08\x03%d" % status  # HPACK for ":status", with a value of 3 bytes.
    return lambda stream: _frame(HEADERS, END_STREAM | END_HEADERS, stream, header)


def resetting(code):
    return lambda stream: _frame(RST_STREAM, 0, stream, code.to_bytes(4, "big"))


def _answer(connection, answer):
    """Speaks just enough HTTP/2 to give each request the frame `answer(stream)`."""
    connection.sendall(_frame(SETTINGS, 0, 0))
    with connection.makefile("rb") as reader:
        reader.read(PREFACE_BYTES)
        while len(head := reader.read(9)) == 9:
            kind, flags, stream = struct.unpack(">BBI", head[3:])
            reader.read(int.from_bytes(head[:3], "big"))
            if kind == SETTINGS and not flags & ACK:
                connection.sendall(_frame(SETTINGS, ACK, 0))
            elif kind == HEADERS:
                connection.sendall(answer(stream))


def _forward(connection, address):
    host, port = address.split(":")
    with socket.create_connection((host, port)) as server:
        while True:
            for source in select.select([connection, server], [], [])[0]:
                if not (data := source.recv(1 << 16)):
                    return
                (server if source is connection else connection).sendall(data)


@contextlib.contextmanager
def http_front(address, next_answer):
    """Yields its own address. A connection gets `next_answer()`, or if that is None, `address`."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(ConnectionError):
                if answer := next_answer():
                    _answer(self.request, answer)
                else:
                    _forward(self.request, address)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as front:
        front.daemon_threads = True
        threading.Thread(target=front.serve_forever, args=[0.01]).start()
        try:
            yield f"127.0.0.1:{front.server_address[1]}"
        finally:
            front.shutdown()
