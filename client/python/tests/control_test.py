"""Discarding, rewinding, forking and pausing on real servers, against the C++ client's bytes."""

import logging
import signal
import time

import numpy as np
import pytest

import vaestream
from support import assert_clips, cpp_frames, open_stream, run_script, seeded, serve, wait_for

FIRST = seeded(56)  # Past the depth of history.
SECOND = seeded(3, seed=1)


def frames_before(latent):
    return max(4 * latent - 3, 0)


@pytest.fixture
def fresh(server, tmp_path):
    """The frames of the parts, decoded as one clip."""
    return lambda *parts: cpp_frames(server, np.concatenate(parts, axis=1), tmp_path)


def assert_from(latent, frames, clip):
    assert [frame.index for frame in frames] == list(range(frames_before(latent), len(clip)))
    np.testing.assert_array_equal([frame.data for frame in frames], clip[frames_before(latent) :])


def test_no_stale_frame_follows_a_discard(server, fresh):
    with open_stream(server.address, buffer_bytes=5000) as stream:
        stream.send(FIRST)
        wait_for(lambda: stream._session._frame_bytes > 5000)
        stream.reset(discard=True)
        stream.send(SECOND)
        stream.end()
        frames = list(stream)
    assert {frame.clip for frame in frames} == {1}
    assert_from(0, frames, fresh(SECOND))


@pytest.mark.parametrize("latent", [0, 1, 30, 52])
def test_a_rewind_gives_the_bytes_of_a_fresh_decode(server, client, fresh, latent):
    def steps(stream):
        stream.send(FIRST)
        yield 0
        stream.rewind(latent)
        assert stream.next_latent == latent
        stream.send(SECOND)

    frames = client(server.address, steps, rewind_latents=56 - latent)
    assert_from(latent, frames[frames_before(56) :], fresh(FIRST[:, :latent], SECOND))


def test_a_rewind_keeps_the_unread_frames_before_it(server, client, fresh):
    def steps(stream):
        stream.send(FIRST)
        stream.rewind(50)
        stream.send(SECOND)
        return []

    assert_clips(client(server.address, steps, rewind_latents=6), fresh(FIRST[:, :50], SECOND))


def test_a_fork_and_its_parent_go_their_own_ways(server, fresh):
    with open_stream(server.address, rewind_latents=4) as stream:
        stream.send(FIRST[:, :54])
        with stream.fork() as here, stream.fork(50) as earlier:
            for fork, latent in ((here, 54), (earlier, 50)):
                fork.send(SECOND)
                assert_from(latent, list(fork.frames()), fresh(FIRST[:, :latent], SECOND))
        stream.send(FIRST[:, 54:])
        assert_clips(list(stream.frames()), fresh(FIRST))


def test_a_stream_that_has_failed_can_be_forked(fresh):
    with serve() as one, serve() as other:
        addresses = [one.address, other.address]
        with open_stream(addresses, resume_seconds=0) as stream:
            stream.send(FIRST[:, :4])
            one.process.send_signal(signal.SIGKILL)
            with pytest.raises(vaestream.UnavailableError):
                list(stream)
        with stream.fork() as fork:
            fork.send(SECOND)
            assert_from(4, list(fork.frames()), fresh(FIRST[:, :4], SECOND))


def test_control_stays_on_a_full_server_and_warns_of_nothing(server, fresh, caplog):
    with (
        serve("--max-sessions", 1) as full,
        open_stream(full.address, rewind_latents=56, resume_seconds=0) as stream,
    ):
        for _ in range(3):
            stream.send(FIRST)
            next(iter(stream))
            stream.reset(discard=True)
        stream.send(SECOND)
        assert_from(0, list(stream.frames()), fresh(SECOND))
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_going_too_far_is_refused_and_harms_nothing(server, fresh):
    with open_stream(server.address, rewind_latents=2) as stream:
        stream.send(FIRST[:, :5])
        stream.rewind(3)
        for call in (stream.rewind, stream.fork):
            with pytest.raises(
                ValueError, match=r"is 2, .* back only to 3; .*rewind_latents above 2"
            ):
                call(2)
            with pytest.raises(ValueError, match="is 4, and the clip has only reached 3"):
                call(4)
            with pytest.raises(ValueError, match="latent is -1"):
                call(-1)
        stream.end()
        with pytest.raises(vaestream.FailedPreconditionError, match=r"end\(\)"):
            stream.rewind(3)
        assert_clips(list(stream), fresh(FIRST[:, :3]))


def test_a_paused_stream_holds_no_session_and_goes_on(fresh):
    with serve("--idle-seconds", 1, "--max-sessions", 1) as server:
        with open_stream(server.address) as stream:
            stream.send(FIRST[:, :50])
            frames = list(stream.frames())
            wait_for(lambda: not stream._session._call)
            time.sleep(0.2)
            assert len(vaestream.decode(server.address, SECOND, space="raw")) == 9
            stream.send(FIRST[:, 50:])
            frames += stream.frames()
        assert_clips(frames, fresh(FIRST))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("value", [np.nan, -np.inf, -1000.5, 1001])
def test_only_a_bad_block_is_refused(server, fresh, dtype, value):
    bad = SECOND.astype(dtype)
    bad[3, 2, 1, 0] = value
    with open_stream(server.address) as stream:
        stream.send(SECOND[:, :1])
        text = f"latent 2 of this block holds {value} in channel 3, row 1, column 0; .* most 1000"
        with pytest.raises(vaestream.InvalidArgumentError, match=text):
            stream.send(bad)
        stream.send(SECOND[:, 1:])
        assert_clips(list(stream.frames()), fresh(SECOND))
        bad[3, 2, 1, 0] = -1000
        stream.send(bad)
        assert len(list(stream.frames())) == 12


def test_a_forked_process_works_or_fails_at_once(server):
    lines = run_script("client/python/tests/forking_client.py", server.address).splitlines()
    assert lines[0] == "before: 5 frames"
    assert "beside: this process was forked while its parent was using gRPC" in lines[1]
    assert "inherited: this process was forked after the stream was opened" in lines[2]
    assert lines[3:] == ["parent: 5 frames", "after: 5 frames"]
