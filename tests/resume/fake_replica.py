"""A replica on loopback that decodes letters, and fails as its scripts say.

A latent is one float32, the code of a letter. A frame is six characters that spell all that it
depends on, so a wrong tail or a wrong end of the clip changes it: the two latents before its own,
its own, the two after it as far as the lag reaches ("-" beyond that), and the last digit of its
index. "." stands for a latent before the clip, "$" for one after it, and "?" for one that the call
was never sent.
"""

import contextlib
import itertools
import struct
import time
from dataclasses import dataclass, field

import grpc

from http_front import answering, http_front, resetting
from listening import listening
from vaestream import _messages as wire

STRIDE = 2


@dataclass
class Script:
    """What a replica does with one call. By default it serves it well.

    Responses have the labels "opened", "half of frame N" and "frame N" for a frame's two parts,
    "latent N" for the ChunkDone of the chunk that ends with that latent, and "reset".
    """

    name: str = ""  # Answers as if a balancer had chosen the replica of this name.
    http_status: int = 0  # Answers with this alone, as a balancer that has no replica does.
    resets: int = 0  # Resets the HTTP/2 stream with this error code, as a balancer may.
    refuses: str = ""  # The status with which it refuses the Open.
    silent: bool = False  # Never answers the Open.
    history: int = 2  # What it announces, and demands of an Open.
    awaits_half_close: bool = False  # Reads every request before it decodes any.
    beats: bool = False  # Agrees to send heartbeats. It does so only while it `dawdles`.
    dawdles: float = 0  # Seconds that it lets pass after Opened.
    freezes_after: str = ""  # The label of a response after which it says nothing for good.
    omits: list[str] = field(default_factory=list)  # Labels of responses that it leaves out.
    alters: dict[str, dict] = field(default_factory=dict)  # By label, fields to merge into one.
    ends_before: str = ""  # The label of the response in whose place it ends the call.
    ends_after: str | int = ""  # The label or the number, from 1, of its last response.
    drains: bool = False  # Sends Draining before it ends the call.
    end_delay: float = 0  # Seconds to wait before it ends the call.
    status: str = "UNAVAILABLE"  # With which it ends the call.


class _Clip:
    """The latents that one call has had of one clip."""

    def __init__(self, lag, first_latent=0, first_wanted=0):
        self._lag = lag
        self._letters = "?" * first_latent
        self._next_frame = max(0, STRIDE * (first_wanted - 1) + 1)

    def decode(self, chunk):
        assert chunk.first_latent == len(self._letters)
        self._letters += "".join(chr(int(code)) for (code,) in struct.iter_unpack("<f", chunk.data))
        yield from self._frames(held_back=self._lag)
        done = wire.ChunkDone(first_latent=chunk.first_latent, latents=chunk.latents)
        yield f"latent {len(self._letters) - 1}", wire.DecodeResponse(chunk_done=done)

    def flush(self):
        return self._frames(held_back=0)

    def _frames(self, held_back):
        while (frame := self._next_frame) <= STRIDE * (len(self._letters) - 1) - held_back:
            own, last = (-(-index // STRIDE) for index in (frame, frame + self._lag))
            reach = "".join(map(self._letter, range(own - 2, last + 1)))
            data = f"{reach:-<5}{frame % 10}".encode()
            for label, at in ((f"half of frame {frame}", 0), (f"frame {frame}", 3)):
                part = wire.FramePart(frame=frame, offset=at, data=data[at : at + 3], frame_bytes=6)
                yield label, wire.DecodeResponse(frame_part=part)
            self._next_frame += 1

    def _letter(self, latent):
        return "." if latent < 0 else self._letters[latent : latent + 1] or "$"


class FakeReplica:
    """Listens at `address` within a `with`. It appends a line to `calls` for each call."""

    def __init__(self, name, lag, scripts, calls):
        self.ended_early = False  # Whether a script has ended a call.
        self._name, self._lag, self._calls = name, lag, calls
        self._scripts = itertools.chain(scripts, itertools.repeat(scripts[-1]))
        self._next_script = next(self._scripts)
        self._needs_front = any(script.http_status or script.resets for script in scripts)
        self._stack = contextlib.ExitStack()

    def __enter__(self):
        self.address = self._stack.enter_context(listening(self._decode_call))
        if self._needs_front:
            self.address = self._stack.enter_context(http_front(self.address, self._front_answer))
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _begin_call(self, *details):
        script, self._next_script = self._next_script, next(self._scripts)
        self._calls.append(" ".join(map(str, [self._name, *details])).strip())
        return script

    def _front_answer(self):
        if not (self._next_script.http_status or self._next_script.resets):
            return None
        script = self._begin_call()
        return answering(script.http_status) if script.http_status else resetting(script.resets)

    def _decode_call(self, requests, context):
        opening = next(requests).open
        first, wanted = opening.first_latent, opening.first_wanted_latent
        refused_by = dict(context.invocation_metadata()).get("vaestream-refused-by", "")
        script = self._begin_call(first, wanted, refused_by)
        if script.name:
            context.send_initial_metadata([("vaestream-replica", script.name)])
        if script.silent:
            list(requests)
            return
        if script.refuses:
            status, text = script.refuses, "scripted refusal"
        elif first and first + script.history > wanted:
            status, text = "INVALID_ARGUMENT", "the tail is too short"
        elif (yield from self._follow(script, self._responses(script, opening, requests), context)):
            return
        else:
            self.ended_early = True
            status, text = script.status, "scripted end"
            if script.drains:
                yield wire.DecodeResponse(draining={})
            time.sleep(script.end_delay)
        if script.name:
            yield wire.DecodeResponse(ending={})
            list(requests)
        if status != "OK":
            context.abort(grpc.StatusCode[status], text)

    @staticmethod
    def _follow(script, responses, context):
        """Yields what the script leaves of the responses. Returns whether it reached their end."""
        for number, (label, response) in enumerate(responses, 1):
            if label == script.ends_before:
                return False
            response.MergeFrom(wire.DecodeResponse(**script.alters.get(label, {})))
            if label not in script.omits:
                yield response
            while label == script.freezes_after and context.is_active():
                time.sleep(0.01)
            if script.ends_after in (label, number):
                return False
        return True

    def _responses(self, script, opening, requests):
        """Yields what a sound server answers, as (label, response)."""
        model = wire.Model(
            weights_digest="sha256:fake",
            operator_set="fake",
            precision="fp16",
            temporal_stride=STRIDE,
            history_latents=script.history,
            lookahead_latents=-(-self._lag // STRIDE),
        )
        opened = wire.Opened(
            model=model, frame_height=1, frame_width=2, format=wire.PIXEL_FORMAT_RGB8, frame_bytes=6
        )
        opened.heartbeat_ms = opening.heartbeat_ms if script.beats else 0
        yield "opened", wire.DecodeResponse(opened=opened)
        awake = time.monotonic() + script.dawdles
        while time.monotonic() < awake:
            time.sleep(0.05)
            if script.beats:
                yield "heartbeat", wire.DecodeResponse(heartbeat={})
        clip = _Clip(self._lag, opening.first_latent, opening.first_wanted_latent)
        for request in list(requests) if script.awaits_half_close else requests:
            if request.HasField("chunk"):
                yield from clip.decode(request.chunk)
            else:
                yield from clip.flush()
                yield "reset", wire.DecodeResponse(reset_done={})
                clip = _Clip(self._lag)
        yield from clip.flush()
