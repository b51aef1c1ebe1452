"""One Decode call to one server."""

import itertools
import re
import threading
from collections.abc import Iterator

import grpc
import numpy as np
from google.protobuf.message import DecodeError

from . import _messages as wire
from . import errors
from ._journal import Journal
from .replicas import Metadata

DECODE = "/vaestream.v1.Decoder/Decode"

# How many heartbeats in a row a server may miss before it is taken for frozen.
MISSED_HEARTBEATS = 4

# The responses of an open session. Others, such as Ending, may come before Opened.
_ANSWERS = ("opened", "frame_part", "chunk_done", "reset_done")


def _keep_freed_memory() -> None:
    """Stops glibc from returning each message's memory to the kernel, only to fault it in again.

    Once it has freed one large block, it keeps up to twice that much; see mallopt(3). The page
    faults would be about half of the client's work.
    """
    np.empty(30 << 20, np.uint8)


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
        _keep_freed_memory()
        self.replica = ""  # A balancer's name for the server, if it is one that can be sent back.
        self.fell_silent = False  # It was given up for want of heartbeats.
        self._channel = channel
        self._closed = threading.Event()
        self._heartbeat_seconds = 0.0
        # A new count for each read, and None between reads, when the delay is this side's.
        self._missed_beats: Iterator[int] | None = None
        self._lock = lock
        self._journal: Journal | None = None
        self._last = False
        self._half_closed = False
        self._stream = channel.stream_stream(DECODE, wire.DecodeRequest.SerializeToString)(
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
                name = headers.get("vaestream-replica", "")
                self.replica = name if re.fullmatch(r"[!-~]+", name) else ""
                if response.opened.frame_bytes:
                    self._heartbeat_seconds = response.opened.heartbeat_ms / 1000
                    if self._heartbeat_seconds:
                        threading.Thread(target=self._watch, name="vaestream", daemon=True).start()
                    return response.opened
                if response.WhichOneof("response") in _ANSWERS:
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
        self._missed_beats = itertools.count(1)
        try:
            response: wire.DecodeResponse = wire.DecodeResponse.FromString(next(self._stream))
        except StopIteration:
            return None
        except grpc.RpcError as error:
            if self.fell_silent:
                seconds = MISSED_HEARTBEATS * self._heartbeat_seconds
                raise errors.UnavailableError(
                    f"it has sent nothing for {seconds:g} s, not even a heartbeat"
                ) from None
            raise errors.from_grpc(error) from None
        except DecodeError as error:
            raise errors.protocol_error(str(error)) from None
        finally:
            self._missed_beats = None
        # A balancer would lose the status of a call that is still open.
        if response.HasField("ending"):
            self._half_close()
        return response

    def cancel(self) -> None:
        self._stream.cancel()

    def close(self) -> None:
        self._closed.set()
        self.cancel()
        self._half_close()
        self._channel.close()

    def _watch(self) -> None:
        """Counts intervals, so a pause of this whole process is not held against the server."""
        while not self._closed.wait(self._heartbeat_seconds):
            missed = self._missed_beats
            if missed and next(missed) > MISSED_HEARTBEATS:
                self.fell_silent = True
                self.cancel()
                return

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
