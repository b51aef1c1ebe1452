"""One Decode call to one server."""

import threading
from collections.abc import Iterator

import grpc

from . import _messages as wire
from . import _protobuf, errors
from ._journal import Journal

Metadata = tuple[tuple[str, str], ...]


class Call:
    """Sends `opening`, and after `feed` whatever the journal has, from a thread of gRPC's.

    `lock` guards the journal and this call's state, and is notified when either changes.
    """

    def __init__(
        self,
        channel: grpc.Channel,
        metadata: Metadata,
        opening: wire.Open,
        lock: threading.Condition,
    ) -> None:
        self.replica = ""  # A balancer's name for the server.
        self._channel = channel
        self._lock = lock
        self._journal: Journal | None = None
        self._last = False
        self._half_closed = False
        self._stream = channel.stream_stream(wire.DECODE, _protobuf.encode)(
            self._requests(opening), metadata=metadata
        )

    def wait_until_open(self, seconds: float) -> wire.Opened:
        # A deadline would bound the whole call.
        timer = threading.Timer(seconds, self.cancel)
        timer.daemon = True
        timer.start()
        try:
            while response := self.read():
                headers = dict(self._stream.initial_metadata() or ())
                self.replica = headers.get("vaestream-replica", "")
                if response.opened and response.opened.frame_bytes:
                    return response.opened
                if response.opened or response.frame_part or response.chunk_done:
                    break
            raise errors.protocol_error("it did not begin with Opened and a frame size")
        except errors.CancelledError:
            if not self._stream.cancelled():
                raise
            raise errors.DeadlineExceededError(f"no answer within {seconds:.3g} s") from None
        finally:
            timer.cancel()

    def feed(self, journal: Journal, last: bool) -> None:
        """With `last`, half-closes once the journal is sent."""
        with self._lock:
            self._journal, self._last = journal, last
            self._lock.notify_all()

    def read(self) -> wire.DecodeResponse | None:
        """None once the call has ended well."""
        try:
            response = _protobuf.decode(wire.DecodeResponse, next(self._stream))
        except StopIteration:
            return None
        except grpc.RpcError as error:
            raise errors.from_grpc(error) from None
        except ValueError as error:
            raise errors.protocol_error(str(error)) from None
        if response.ending:  # A balancer would lose the status of a call that is still open.
            self._half_close()
        return response

    def cancel(self) -> None:
        self._stream.cancel()

    def close(self) -> None:
        self.cancel()
        self._half_close()
        self._channel.close()

    def _half_close(self) -> None:
        with self._lock:
            self._half_closed = True
            self._lock.notify_all()

    def _requests(self, opening: wire.Open) -> Iterator[wire.DecodeRequest]:
        yield wire.DecodeRequest(open=opening)
        while request := self._next_request():
            yield request

    def _next_request(self) -> wire.DecodeRequest | None:
        with self._lock:
            while not self._half_closed:
                if self._journal and self._journal.has_unsent:
                    return self._journal.take_unsent()
                if self._last:
                    break
                self._lock.wait()
        return None
