"""What a stream needs to continue elsewhere."""

import copy
from collections import deque

from . import _messages as wire
from .errors import InvalidArgumentError, protocol_error


def first_frame_of(latent: int, stride: int) -> int:
    """It is also how many frames a clip of so many latents has."""
    return 1 + (latent - 1) * stride if latent else 0


def _latent_of(entry: wire.DecodeRequest) -> int | None:
    """None for a reset."""
    return entry.chunk.first_latent if entry.HasField("chunk") else None


class Journal:
    """The acknowledged latents that undelivered frames depend on (the tail), then all that is not.

    The tail is measured back from the next frame to deliver, not from the last acknowledgement, so
    it also holds the latents whose frames lag.

    An entry is a chunk of one latent, or a reset. Not thread-safe.

    After `discard` or `rewind`, a call that was fed from the journal cannot go on.
    """

    def __init__(self, opening: wire.Open, rewind_latents: int) -> None:
        self.clip = 0  # The first entry's.
        self.next_frame = 0  # To deliver, in that clip.
        self._opening = opening
        self._rewind_latents = rewind_latents
        self._stride = 0
        self._history = 0
        self._lookahead = 0
        self._entries: deque[wire.DecodeRequest] = deque()
        self._first_latent = opening.first_latent  # Of the first entry.
        # Counts of entries from the front.
        self._tail = 0  # Acknowledged by any call.
        self._sent = 0  # Given to this call.
        self._answered = 0  # Acknowledged by this call.
        # The clip that the caller is sending.
        self.last_clip = 0
        self.next_latent = opening.first_latent
        self._first_wanted = opening.first_wanted_latent
        self._earliest_rewind = opening.first_latent
        self._recent: deque[wire.DecodeRequest] = deque()  # All that a rewind may need to replay.

    def copy(self) -> "Journal":
        """The two share the latents, which nothing writes to."""
        other = copy.copy(self)
        other._entries, other._recent = self._entries.copy(), self._recent.copy()
        return other

    def adopt(self, model: wire.Model) -> None:
        """Takes note of a replica that has accepted the stream."""
        self._history = max(self._history, model.history_latents)
        if not self._stride:
            self._stride = max(model.temporal_stride, 1)
            self._lookahead = model.lookahead_latents
            self.next_frame = first_frame_of(self._opening.first_wanted_latent, self._stride)

    @property
    def unacknowledged(self) -> int:
        return len(self._entries) - self._tail

    @property
    def has_unsent(self) -> bool:
        return self._sent < len(self._entries)

    @property
    def caught_up(self) -> bool:
        return self._answered == len(self._entries)

    @property
    def settled(self) -> bool:
        """Whether every frame and acknowledgement has come. If frames lag, that takes a flush."""
        return not self.unacknowledged and self._tail_is_delivered()

    def append(self, dtype: wire.DataType, data: bytes) -> None:
        chunk = wire.Chunk(
            first_latent=self.next_latent, latents=1, dtype=dtype, layout=wire.LAYOUT_TCHW
        )
        self._entries.append(wire.DecodeRequest(chunk=chunk))
        self._entries[-1].chunk.data = data  # Set last, since nesting a message copies it.
        self._recent.append(self._entries[-1])
        self.next_latent += 1
        self._earliest_rewind = max(self._earliest_rewind, self.next_latent - self._rewind_latents)
        needed = self._earliest_rewind - self._lookahead - self._history
        while self._stride and self._recent and self._recent[0].chunk.first_latent < needed:
            self._recent.popleft()

    def append_reset(self) -> None:
        self._entries.append(wire.DecodeRequest(reset=wire.Reset()))
        self.last_clip += 1
        self.next_latent = self._first_wanted = self._earliest_rewind = 0
        self._recent.clear()

    def discard(self) -> None:
        """Begins another clip, and forgets all before it."""
        self.append_reset()
        self._skip_to_the_end()

    def rewind(self, latent: int) -> int:
        """Forgets the last clip from `latent` on. Returns the first frame that changes."""
        self._check_can_return_to(latent)
        for entries in (self._entries, self._recent):
            while entries and entries[-1].HasField("chunk"):
                if entries[-1].chunk.first_latent < latent:
                    break
                entries.pop()
        self._tail = min(self._tail, len(self._entries))
        self.next_latent = latent
        changed = first_frame_of(max(latent - self._lookahead, self._first_wanted), self._stride)
        if self.clip == self.last_clip:
            self.next_frame = min(self.next_frame, changed)
            self._first_latent = min(self._first_latent, latent)
            lacking = range(self._wanted() - self._history, self._first_latent)
            older = [entry for entry in self._recent if entry.chunk.first_latent in lacking]
            self._entries.extendleft(reversed(older))
            self._first_latent -= len(older)
            self._tail += len(older)
        return changed

    def fork(self, latent: int) -> "Journal":
        """A journal that goes on from `latent` of the last clip, and owes no frame before that."""
        other = self.copy()
        other._skip_to_the_end()
        other.rewind(latent)
        return other

    def take_unsent(self) -> wire.DecodeRequest:
        self._sent += 1
        return self._entries[self._sent - 1]

    def acknowledge(self, done: wire.ChunkDone | None) -> bool:
        """Records a latent's answer, or with None a reset's. False if an earlier call gave it."""
        awaited = self._entries[self._answered] if self._answered < self._sent else None
        latent = done.first_latent if done else None
        if not awaited or latent != _latent_of(awaited) or (done and done.latents != 1):
            what = f"latent {latent}" if done else "a reset"
            raise protocol_error(f"it acknowledged {what} out of turn")
        if not done:
            self.check_clip_is_whole()
        self._answered += 1
        if self._answered <= self._tail:
            return False
        self._tail += 1
        if done:
            self._drop(min(self._tail, self._wanted() - self._history - self._first_latent))
        else:
            self._start_clip()
        return True

    def check_clip_is_whole(self) -> None:
        """Call it where a server says that the clip has ended."""
        if not self._tail_is_delivered():
            latents = self._first_latent + self._tail
            raise protocol_error(
                f"it ended the clip after {self.next_frame} frames, and its {latents} latents give "
                f"{first_frame_of(latents, self._stride)}"
            )

    def begin_call(self) -> wire.Open:
        """Starts over for a new call, and says where that begins."""
        if not self._stride:
            return self._opening
        # A clip that has nothing more to give needs no replay.
        while (
            self.unacknowledged
            and self._entries[self._tail].HasField("reset")
            and self._tail_is_delivered()
        ):
            self._tail += 1
            self._start_clip()
        self._sent = self._answered = 0
        opening = copy.deepcopy(self._opening)
        opening.first_latent, opening.first_wanted_latent = self._first_latent, self._wanted()
        return opening

    def _check_can_return_to(self, latent: int) -> None:
        if latent > self.next_latent:
            raise InvalidArgumentError(
                f"latent is {latent}, and the clip has only reached {self.next_latent}; "
                "give at most next_latent"
            )
        if latent < self._earliest_rewind:
            mend = f"open it with rewind_latents above {self._rewind_latents}"
            if not self.last_clip and latent < self._opening.first_latent:
                mend = "open it with a lower first_latent"
            raise InvalidArgumentError(
                f"latent is {latent}, and the stream can go back only to {self._earliest_rewind}; "
                + mend
            )

    def _skip_to_the_end(self) -> None:
        self.clip, self._first_latent = self.last_clip, self.next_latent
        self.next_frame = first_frame_of(max(self.next_latent, self._first_wanted), self._stride)
        self._entries = deque()
        self._tail = self._sent = self._answered = 0

    def _wanted(self) -> int:
        """The latent that gives the next frame."""
        return -(-self.next_frame // self._stride)

    def _tail_is_delivered(self) -> bool:
        return self.next_frame >= first_frame_of(self._first_latent + self._tail, self._stride)

    def _start_clip(self) -> None:
        self._drop(self._tail)
        self._first_latent = self.next_frame = 0
        self.clip += 1

    def _drop(self, count: int) -> None:
        for _ in range(count):
            self._entries.popleft()
            self._first_latent += 1
            self._tail -= 1
            self._sent -= 1
            self._answered -= 1
