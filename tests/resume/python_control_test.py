"""Random runs of the Python package's control calls, with and without lag and broken calls.

A viewer keeps each frame under its clip and index. Whatever was discarded, rewound or forked, it
must end with the frames that a fresh decode gives for the latents that remain.
"""

import random
import string

import pytest

import vaestream
from clients import latents_of
from fake_replica import FakeReplica, Script

DEPTH = 4


def fresh(address, letters):
    if not letters:
        return []
    return [
        frame.tobytes() for frame in vaestream.decode(address, latents_of(letters), space="raw")
    ]


class Run:
    def __init__(self, stream):
        self.stream = stream
        self.clips = {0: ""}  # The letters of each clip that was not discarded.
        self.furthest = 0
        self.seen = {}

    @property
    def clip(self):
        return max(self.clips)

    def read(self, frames):
        for frame in frames:
            assert frame.clip in self.clips, "a discarded frame"
            seen = self.seen.setdefault(frame.clip, [])
            assert frame.index <= len(seen)
            seen[frame.index :] = [frame.data.tobytes()]

    def send(self, letters):
        self.stream.send(latents_of(letters))
        self.clips[self.clip] += letters
        self.furthest = max(self.furthest, len(self.clips[self.clip]))

    def reset(self, discard):
        self.stream.reset(discard=discard)
        self.clips = ({} if discard else self.clips) | {self.clip + 1: ""}
        self.furthest = 0

    def go_back(self, rng, lookahead, fork):
        letters = self.clips[self.clip]
        latent = rng.randint(max(self.furthest - DEPTH, 0), len(letters))
        if not fork and latent == len(letters):
            return self.stream.rewind(latent)
        unchanged = max(2 * (latent - lookahead) - 1, 0)
        self.clips[self.clip] = letters[:latent]
        if fork:
            with self.stream as parent:
                self.read(parent.frames())
                self.stream = parent.fork(latent)
            self.clips = {self.clip: letters[:latent]}
        else:
            self.stream.rewind(latent)
        del self.seen.setdefault(self.clip, [])[unchanged:]
        return None


@pytest.mark.parametrize("lag", [0, 3])
@pytest.mark.parametrize("seed", range(25))
def test_a_viewer_ends_with_the_frames_of_a_fresh_decode(lag, seed):
    rng = random.Random(seed)
    scripts = [Script(ends_after=rng.choice(["", rng.randint(2, 40)])) for _ in range(6)]
    with (
        FakeReplica("a", lag, [*scripts, Script()], []) as replica,
        FakeReplica("b", lag, [Script()], []) as reference,
    ):
        stream = vaestream.Stream(replica.address, (1, 1, 1), space="raw", rewind_latents=DEPTH)
        run, lookahead = Run(stream.__enter__()), stream.opened.model.lookahead_latents
        for _ in range(20):
            action = rng.choices(["send", "read", "reset", "back"], [8, 4, 1, 4])[0]
            if action == "send":
                run.send("".join(rng.choices(string.ascii_letters, k=rng.randint(1, 4))))
            elif action == "read":
                run.read(run.stream.frames(behind=rng.randint(0, 3)))
            elif action == "reset":
                run.reset(discard=rng.random() < 0.5)
            else:
                run.go_back(rng, lookahead, fork=rng.random() < 0.3)
        with run.stream:
            run.stream.end()
            run.read(run.stream)
        for clip, letters in run.clips.items():
            assert run.seen.get(clip, []) == fresh(reference.address, letters)


def test_a_stream_that_seeks_goes_back_no_further_than_it_began():
    options = {"space": "raw", "first_latent": 2, "first_wanted_latent": 4, "rewind_latents": 9}
    with (
        FakeReplica("a", 0, [Script()], []) as replica,
        vaestream.Stream(replica.address, (1, 1, 1), **options) as stream,
    ):
        stream.send(latents_of("cdef"))
        assert len(list(stream.frames())) == 4
        with pytest.raises(ValueError, match="back only to 2; open it with a lower first_latent"):
            stream.rewind(1)
        stream.rewind(3)
        stream.send(latents_of("xy"))
        assert [frame.data.tobytes() for frame in stream.frames()] == [b"cxy--7", b"cxy--8"]
