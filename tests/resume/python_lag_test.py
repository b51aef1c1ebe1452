"""The calls that only the Python package has, against a model whose frames lag."""

import pytest

import vaestream
from clients import latents_of
from fake_replica import FakeReplica, Script

# Of the clip "abcd". Its last latent completes four frames, and the flush gives the other three.
FRAMES = ["..abc0", ".abc-1", ".abcd2", "abcd-3", "abcd$4", "bcd$-5", "bcd$$6"]


@pytest.fixture
def address():
    with FakeReplica("a", 3, [Script()], []) as replica:
        yield replica.address


def contents(frames):
    return [frame.data.tobytes().decode() for frame in frames]


@pytest.mark.parametrize("ends_the_clip", [vaestream.Stream.end, vaestream.Stream.reset])
def test_frames_waits_for_those_that_lag_only_once_the_clip_has_ended(address, ends_the_clip):
    with vaestream.Stream(address, (1, 1, 1), space="raw") as stream:
        assert stream.opened.model.lookahead_latents == 2
        stream.send(latents_of("ab"))
        assert contents(stream.frames()) == []
        stream.send(latents_of("cd"))
        assert contents(stream.frames()) == FRAMES[:4]
        ends_the_clip(stream)
        assert contents(stream.frames()) == FRAMES[4:]


def test_decode_gives_whole_clips(address):
    clips = vaestream.decode(address, [latents_of("abcd")] * 2, space="raw")
    assert [[frame.tobytes().decode() for frame in clip] for clip in clips] == [FRAMES] * 2


def test_reading_after_a_close_is_no_short_clip(address):
    with vaestream.Stream(address, (1, 1, 1), space="raw") as stream:
        stream.send(latents_of("abcd"))
        assert contents(stream.frames()) == FRAMES[:4]
    with pytest.raises(vaestream.CancelledError, match="closed"):
        list(stream)
