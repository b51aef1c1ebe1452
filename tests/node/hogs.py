"""Clients that send one large message each, and never take a frame.

gRPC's own client would copy the message for every call, so these speak just enough HTTP/2, from one
buffer. They keep to the server's flow control.
"""

import contextlib
import selectors
import socket
import struct
import threading

# From RFC 9113.
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, RST_STREAM, SETTINGS, PING, WINDOW_UPDATE = 0, 1, 3, 4, 6, 8
ACK, END_STREAM, END_HEADERS = 1, 1, 4
INITIAL_WINDOW_SETTING, DEFAULT_WINDOW, LARGEST_FRAME = 4, 65535, 16384

REQUEST = {
    ":method": "POST",
    ":scheme": "http",
    ":path": "/vaestream.v1.Decoder/Decode",
    ":authority": "hog",
    "content-type": "application/grpc",
    "te": "trailers",
}


def _frame(kind, flags, stream, payload=b""):
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


class _Connection:
    def __init__(self, address, calls, body):
        host, port = address.split(":")
        self.socket = socket.create_connection((host, port), timeout=60)
        self.sent = dict.fromkeys(range(1, 2 * calls, 2), 0)  # By stream.
        self.ended = set()
        self._body, self._incoming = body, b""
        self._initial_window = DEFAULT_WINDOW
        self._granted = dict.fromkeys(self.sent, 0) | {0: DEFAULT_WINDOW}
        fields = "".join(f"\0{len(k):c}{k}{len(v):c}{v}" for k, v in REQUEST.items()).encode()
        heads = b"".join(_frame(HEADERS, END_HEADERS, stream, fields) for stream in self.sent)
        self.socket.sendall(PREFACE + _frame(SETTINGS, 0, 0) + heads)

    def exchange(self):
        if not (data := self.socket.recv(1 << 20)):
            raise ConnectionError
        self._incoming += data
        while len(self._incoming) >= (end := 9 + int.from_bytes(self._incoming[:3], "big")):
            self._handle(*struct.unpack(">BBI", self._incoming[3:9]), self._incoming[9:end])
            self._incoming = self._incoming[end:]
        # A frame for each stream in turn, so that all their messages are incomplete at once.
        while sum(map(self._send_a_frame, self.sent.keys() - self.ended)):
            pass

    def _handle(self, kind, flags, stream, payload):
        if kind == SETTINGS and not flags & ACK:
            settings = dict(struct.iter_unpack(">HI", payload))
            self._initial_window = settings.get(INITIAL_WINDOW_SETTING, self._initial_window)
            self.socket.sendall(_frame(SETTINGS, ACK, 0))
        elif kind == PING and not flags & ACK:
            self.socket.sendall(_frame(PING, ACK, 0, payload))
        elif kind == WINDOW_UPDATE:
            self._granted[stream] += int.from_bytes(payload, "big")
        elif kind == RST_STREAM or (kind == HEADERS and flags & END_STREAM):
            self.ended.add(stream)

    def _send_a_frame(self, stream):
        at = self.sent[stream]
        room = min(self._initial_window + self._granted[stream] - at, self._granted[0])
        piece = self._body[at : at + max(0, min(room, LARGEST_FRAME))]
        if piece:
            self.socket.sendall(_frame(DATA, 0, stream, piece))
            self.sent[stream] += len(piece)
            self._granted[0] -= len(piece)
        return len(piece)


class Hogs:
    """`connections` times `calls` of them, which send `requests` within a `with`."""

    def __init__(self, address, connections, calls, requests):
        messages = (request.SerializeToString() for request in requests)
        self._body = b"".join(struct.pack(">BI", 0, len(one)) + one for one in messages)
        self._connections = [_Connection(address, calls, self._body) for _ in range(connections)]
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()
        for connection in self._connections:
            connection.socket.close()

    def delivered(self):
        """How many have sent all that they had."""
        return sum(at == len(self._body) for one in self._connections for at in one.sent.values())

    def ended(self):
        return sum(len(connection.ended) for connection in self._connections)

    def _run(self):
        with selectors.DefaultSelector() as selector:
            for connection in self._connections:
                selector.register(connection.socket, selectors.EVENT_READ, connection)
            while not self._stopping.is_set():
                for key, _ in selector.select(0.05):
                    with contextlib.suppress(ConnectionError):
                        key.data.exchange()
                        continue
                    key.data.ended.update(key.data.sent)
                    selector.unregister(key.fileobj)
