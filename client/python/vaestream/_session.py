"""A session that outlives its server, run by a thread of its own.

docs/clients.md has the rules, and tests/resume/scenarios.toml holds both clients to them.
"""

import copy
import logging
import math
import random
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from . import _messages as wire
from . import errors
from ._arrays import Assembler, Frame
from ._call import Call
from ._journal import Journal
from .errors import Error
from .replicas import Replica, Replicas

_log = logging.getLogger("vaestream")

_OPEN_SECONDS = 30
_FIRST_BACKOFF = 0.05
_LONGEST_BACKOFF = 2
_STEADY_SECONDS = 1  # A call with nothing to do counts as progress once it has lasted this long.
# How often one address is asked in one round, if it is a balancer's.
_MOST_REPLICAS_BEHIND = 64
_MOST_CUT_OPENS = 2
# A server may still hold the session that a discard or a rewind cancelled, and so be full.
_LEAST_RESTART_SECONDS = 10

# The server or the way to it failed, rather than the request. gRPC reports a call that a proxy or
# a stopping server cut as any of these.
_BREAKS = {"UNAVAILABLE", "INTERNAL", "UNKNOWN", "CANCELLED"}
_WORTH_ANOTHER_REPLICA = _BREAKS | {"RESOURCE_EXHAUSTED", "DEADLINE_EXCEEDED"}


def _was_reset(error: Error) -> bool:
    """gRPC gives an HTTP status, or the reset of an HTTP/2 stream, only in its message's text."""
    return "RST_STREAM" in str(error)


def _was_cut_by_balancer(error: Error) -> bool:
    """It lost its replica before that could answer, as when it dies, freezes or begins to drain."""
    cut = error.code in ("CANCELLED", "DEADLINE_EXCEEDED")
    return cut or _was_reset(error) or "status: 502" in str(error)


def _why_bytes_may_differ(ours: wire.Model, opened: wire.Opened) -> str:
    """What follows the server's address in a warning, or nothing."""
    theirs = opened.model
    if (theirs.operator_set, theirs.precision) != (ours.operator_set, ours.precision):
        return (
            f"runs {theirs.operator_set} in {theirs.precision}, and the clip began with "
            f"{ours.operator_set} in {ours.precision}"
        )
    if theirs.fingerprint != ours.fingerprint:
        return "has another build, device or kernel than the clip began with"
    if opened.short_history:
        return "needs more earlier latents than it gets to round as an unbroken stream does"
    return ""


@dataclass(frozen=True)
class Origin:
    """What a session begins from. It holds no connection, and any number may begin from one."""

    replicas: Replicas
    journal: Journal
    resume_seconds: float
    buffer_bytes: int
    opened: wire.Opened | None = None  # For a fork, that of the clip which it continues.


class Session:
    """No method waits. `lock` is notified, and the `listeners` are called, on every change."""

    def __init__(self, origin: Origin) -> None:
        self.lock = threading.Condition()
        self.listeners: set[Callable[[], None]] = set()
        self.opened = origin.opened  # By the first replica.
        self.address = ""  # Of the last.
        self._replicas = origin.replicas
        self._resume_seconds = origin.resume_seconds
        self._buffer_bytes = origin.buffer_bytes
        self._journal = origin.journal.copy()
        self._frames: deque[Frame] = deque()
        self._frame_bytes = 0
        self._call: Call | None = None
        self._feeding = False  # A replica has accepted `_call`.
        self._outdated = False  # A discard or a rewind has changed the journal under `_call`.
        self._accepted_at = 0.0
        self._progressed = True  # Since the last break.
        self._ending = False  # The caller will send no more.
        self._over = False
        self._error: Error | None = None
        # The thread's own. They span the breaks since the last progress.
        self._deadline = math.inf
        self._backoff = 0.0
        self._refusals: dict[str, Error] = {}
        self._frozen = (
            ""  # A balancer's name for the replica that was lost last, if it fell silent.
        )
        threading.Thread(target=self._run, name="vaestream", daemon=True).start()

    def send(self, dtype: wire.DataType, latents: list[bytes]) -> None:
        with self.lock:
            self._check_can_send()
            self._count_idling_as_progress()
            for latent in latents:
                self._journal.append(dtype, latent)
            self._notify()

    def reset(self) -> None:
        with self.lock:
            self._check_can_send()
            self._count_idling_as_progress()
            self._journal.append_reset()
            self._notify()

    def discard(self) -> None:
        with self.lock:
            self._check_can_send()
            self._journal.discard()
            self._restart(stale=lambda _: True)

    def rewind(self, latent: int) -> None:
        with self.lock:
            self._check_can_send()
            if latent != self._journal.next_latent:
                first = (self._journal.last_clip, self._journal.rewind(latent))
                self._restart(stale=lambda frame: (frame.clip, frame.index) >= first)

    def fork(self, latent: int) -> Origin:
        with self.lock:
            journal = self._journal.fork(latent)
        return Origin(
            self._replicas, journal, self._resume_seconds, self._buffer_bytes, self.opened
        )

    @property
    def next_latent(self) -> int:
        return self._journal.next_latent

    def end(self) -> None:
        with self.lock:
            self._count_idling_as_progress()
            self._ending = True
            if self._call and self._feeding:
                self._call.feed(self._journal, last=True)
            self._notify()

    def cancel(self) -> None:
        with self.lock:
            closed = errors.CancelledError("the stream was closed")
            self._conclude(closed)
            if self._frames:  # Even after a good end, so that no reader takes the clip for whole.
                self._frames.clear()
                self._error = self._error or closed
            # With nothing left to decode or to flush, a half-close lets the server log a good end.
            if self._feeding and self._journal.caught_up and self._journal.settled:
                self.end()
                return
            self._ending, call = True, self._call
        if call:
            call.cancel()

    def is_answered(self) -> bool:
        """Whether a replica has accepted. Raises the error if none will."""
        with self.lock:
            if not self.address:
                self._raise_any_error()
            return bool(self.address)

    def can_take(self, behind: float) -> bool:
        """Whether a reader that lets `behind` latents stay undecoded has nothing to wait for."""
        with self.lock:
            if self._frames or self._over:
                return True
            if self._ending and behind == 0:  # Frames that lag follow the last acknowledgement.
                return self._journal.settled
            return self._journal.unacknowledged <= behind

    def take(self) -> Frame | None:
        """The next frame if there is one. Raises the session's error after the last."""
        with self.lock:
            if not self._frames:
                self._raise_any_error()
                return None
            self._frame_bytes -= self._frames[0].data.nbytes
            self.lock.notify_all()
            return self._frames.popleft()

    def _raise_any_error(self) -> None:
        if self._error:
            # A copy, since a traceback that was kept here would keep the caller's stream alive.
            raise copy.copy(self._error) from self._error.__cause__

    def _check_can_send(self) -> None:
        self._raise_any_error()
        if self._ending:
            raise errors.FailedPreconditionError("end() has been called; open another stream")

    def _restart(self, stale: Callable[[Frame], bool]) -> None:
        """Drops the stale frames, and the call, which cannot take back what it has sent."""
        self._frames = deque(frame for frame in self._frames if not stale(frame))
        self._frame_bytes = sum(frame.data.nbytes for frame in self._frames)
        self._outdated = True
        if self._call and self._feeding:
            self._call.cancel()
        self._feeding = False
        self._notify()

    def _count_idling_as_progress(self) -> None:
        """Called where a call's idling may end: before it gets work, and when it breaks.

        Once the caller has ended the stream, the call owes a flush and so is not idle.
        """
        idle = self._feeding and not self._ending and self._journal.caught_up
        if idle and time.monotonic() - self._accepted_at >= _STEADY_SECONDS:
            self._progressed = True

    def _notify(self) -> None:
        self.lock.notify_all()
        for listener in self.listeners:
            listener()

    def _conclude(self, error: Error | None) -> None:
        with self.lock:
            if not self._over:
                self._over, self._error = True, error
                self._notify()

    # The rest runs on the session's thread.

    def _run(self) -> None:
        try:
            link = self._attach()
            if not link:
                raise self._summary("")
            while link:
                try:
                    self._receive(*link)
                    break
                except Error as error:
                    self._frozen = link[0].replica if link[0].fell_silent else ""
                    link = self._recover(error)
            self._conclude(None)
        except Error as error:
            self._conclude(error)
        except Exception as cause:  # Or the caller would wait for ever.
            failure = errors.InternalError(f"the stream's thread failed: {cause!r}")
            failure.__cause__ = cause
            self._conclude(failure)
        finally:
            self._detach()

    def _recover(self, error: Error) -> tuple[Call, wire.Opened] | None:
        """The call that follows one which ended with `error`."""
        restarted, expired = self._outdated, error.code == "DEADLINE_EXCEEDED"
        resumes = self._resume_seconds > 0 and (
            expired or error.code in _BREAKS or _was_reset(error)
        )
        if not restarted and not resumes:
            raise errors.from_server(self.address, error) from None
        self._detach()
        if restarted:
            self._progressed = True
            seconds = max(self._resume_seconds, _LEAST_RESTART_SECONDS)
            return self._resume("the stream left its session to discard or rewind", seconds)
        lost = f"lost server {self.address} ({error})"
        if expired:
            # The server wants its memory back, so it is not asked for more until there is work.
            with self.lock:
                self._progressed |= not self._has_work()
                self.lock.wait_for(self._has_work)
        return self._resume(lost, self._resume_seconds, broke=not expired)

    def _has_work(self) -> bool:
        return self._ending or self._journal.unacknowledged > 0

    def _detach(self) -> None:
        with self.lock:
            self._count_idling_as_progress()
            call, self._call, self._feeding = self._call, None, False
        if call:
            call.close()

    def _attach(self, broke: bool = False) -> tuple[Call, wire.Opened] | None:
        """Tries each replica once. The last one in use comes first, or last if it broke."""
        order = self._replicas._look_up()
        order.sort(key=lambda found: (found.address == self.address) == broke)
        for replica in order:
            refused_by: set[str] = set()  # Those behind it, if it is a balancer.
            if replica.address == self.address and self._frozen:
                # The balancer may not have noticed yet, and would give the session back to it.
                refused_by, self._frozen = {self._frozen}, ""
            cuts = 0
            while not self._over and time.monotonic() < self._deadline:
                call = self._dial(replica, refused_by)
                try:
                    seconds = min(_OPEN_SECONDS, self._deadline - time.monotonic())
                    opened = call.wait_until_open(seconds)
                    self._accept(replica.address, call, opened)
                    return call, opened
                except Error as error:
                    self._detach()
                    # Once one replica has accepted, another's refusal is no fault of the request.
                    cut = _was_cut_by_balancer(error)
                    if not (self.opened or cut or error.code in _WORTH_ANOTHER_REPLICA):
                        raise errors.from_server(replica.address, error) from None
                    if time.monotonic() < self._deadline or replica.address not in self._refusals:
                        self._refusals[replica.address] = error
                if call.replica and call.replica not in refused_by:
                    refused_by.add(call.replica)
                    if len(refused_by) < _MOST_REPLICAS_BEHIND:
                        continue
                if not cut or cuts == _MOST_CUT_OPENS:
                    break
                cuts += 1
        return None

    def _dial(self, replica: Replica, refused_by: set[str]) -> Call:
        channel, metadata = self._replicas._connect(replica)
        if refused_by:
            metadata += (("vaestream-refused-by", ",".join(sorted(refused_by))),)
        with self.lock:
            opening, self._outdated = self._journal.begin_call(), False
            self._notify()
        call = Call(channel, metadata, opening, self.lock)
        with self.lock:
            self._call = call
            if self._over:
                call.cancel()
        return call

    def _accept(self, address: str, call: Call, opened: wire.Opened) -> None:
        first = self.opened or opened
        ours, theirs = first.model, opened.model
        if theirs.weights_digest != ours.weights_digest:
            raise errors.FailedPreconditionError(
                f"it has the weights {theirs.weights_digest}, and the clip began with "
                f"{ours.weights_digest}; serve one checkpoint on every replica"
            )
        if opened.frame_bytes != first.frame_bytes:
            raise errors.FailedPreconditionError(
                f"its frames have {opened.frame_bytes} bytes, and the clip's {first.frame_bytes}"
            )
        if reason := _why_bytes_may_differ(ours, opened):
            _log.warning(f"server {address} {reason}: frames may differ slightly")
        self._refusals.pop(address, None)
        with self.lock:
            self.opened, self.address, self._feeding = first, address, not self._outdated
            self._accepted_at = time.monotonic()
            self._journal.adopt(theirs)
            if self._feeding:
                call.feed(self._journal, self._ending)
            else:
                call.cancel()
            self._notify()

    def _receive(self, call: Call, opened: wire.Opened) -> None:
        """Reads to the end of the call. Draining needs nothing: the status after it tells."""
        assembler = Assembler(opened)
        while response := call.read():
            kind = response.WhichOneof("response")
            if kind == "frame_part" and (data := assembler.add(response.frame_part)) is not None:
                self._deliver(Frame(response.frame_part.frame, self._journal.clip, data))
            elif kind == "chunk_done":
                self._acknowledge(response.chunk_done)
            elif kind == "reset_done":
                assembler.end_clip()
                self._acknowledge(None)
            elif kind == "opened":
                raise errors.protocol_error("it sent Opened twice")
        assembler.end_clip()
        with self.lock:
            self._check_call_is_current()
            if not self._ending or self._journal.unacknowledged:
                raise errors.protocol_error("it ended the stream early")
            self._journal.check_clip_is_whole()

    def _check_call_is_current(self) -> None:
        if self._outdated:
            raise errors.CancelledError("the call is outdated")

    def _acknowledge(self, done: wire.ChunkDone | None) -> None:
        with self.lock:
            self._check_call_is_current()
            self._progressed |= self._journal.acknowledge(done)
            self._notify()

    def _deliver(self, frame: Frame) -> None:
        with self.lock:
            self._check_call_is_current()
            wanted = self._journal.next_frame
            if frame.index > wanted:
                raise errors.protocol_error(
                    f"it sent frame {frame.index} in place of frame {wanted}"
                )
            # A call resumes with a whole latent, some of whose frames the caller may have.
            if frame.index < wanted or self._over:
                return
            self._journal.next_frame += 1
            self._progressed = True
            self._frames.append(frame)
            self._frame_bytes += frame.data.nbytes
            self._notify()
            self.lock.wait_for(lambda: self._frame_bytes <= self._buffer_bytes or self._over)

    def _resume(
        self, cause: str, seconds: float, broke: bool = False
    ) -> tuple[Call, wire.Opened] | None:
        """None if the caller has closed the stream, or has ended it and lacks nothing."""
        if self._progressed:
            self._deadline = time.monotonic() + seconds
            self._progressed, self._backoff, self._refusals = False, 0, {}
        while True:
            # The jitter keeps the clients of one server from all coming back at once.
            pause = self._backoff * random.SystemRandom().uniform(0.5, 1)
            left = self._deadline - time.monotonic()
            with self.lock:
                if self.lock.wait_for(self._needs_no_server, min(pause, left)):
                    return None
            if time.monotonic() >= self._deadline:
                break
            self._backoff = min(max(2 * self._backoff, _FIRST_BACKOFF), _LONGEST_BACKOFF)
            if link := self._attach(broke):
                text = f"{cause}; resuming on {self.address} at frame {self._journal.next_frame}"
                _log.log(logging.WARNING if broke else logging.INFO, text)
                return link
        raise self._summary(f"{cause}, and no replica took over within {seconds:g} s")

    def _needs_no_server(self) -> bool:
        return self._over or (self._ending and self._journal.settled)

    def _summary(self, prefix: str) -> Error:
        text = ": ".join(filter(None, [prefix, errors.list_reasons(self._refusals)]))
        for kind in (errors.FailedPreconditionError, errors.ResourceExhaustedError):
            if any(isinstance(reason, kind) for reason in self._refusals.values()):
                return kind(text)
        return errors.UnavailableError(text)
