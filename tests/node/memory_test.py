"""Memory is bounded, counted, shared fairly and given back."""

import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import numpy as np
import pytest

import vaestream
from hogs import Hogs
from replica import DEMO, MIB, RawCall, chunk_request, noise, open_request, run, wait_for

# 64 MiB in the most latents, and in fp16, which the CPU widens to twice that.
LARGEST_CHUNK = np.zeros((16, 4096, 16, 32), np.float16)


def test_a_hundred_hogs_stay_within_the_budget_and_memory_returns(serve, plain):
    server = serve("--host-memory-mib", 1024, "--release-seconds", 0.2)
    clip = noise(6)
    expected = plain.decode(clip)
    np.testing.assert_array_equal(server.decode(clip), expected)
    before = server.memory_mib()
    requests = [open_request(16, 32), chunk_request(LARGEST_CHUNK)]
    # Half have a connection each, and half share one.
    with (
        Hogs(server.address, 50, 1, requests) as apart,
        Hogs(server.address, 1, 50, requests) as one,
    ):
        wait_for(lambda: server.metric('opens_total{model="demo"}') == 101)
        wait_for(lambda: apart.delivered() + one.delivered() >= 2)
        assert server.metric("host_memory_waiting_sessions") > 50
        assert 500 * MIB < server.metric("host_memory_reserved_bytes") <= 1024 * MIB
        np.testing.assert_array_equal(server.decode(clip), expected)
    print("MiB before:", before, "at most:", server.memory_mib("VmHWM"))
    # The program, two loans of 192 MiB, and every stream's window and reservation.
    assert server.memory_mib("VmHWM") < 700
    wait_for(lambda: server.memory_mib() < before + 48)
    print("after:", server.memory_mib())
    assert server.metric("host_memory_reserved_bytes") == 0


def test_an_idle_borrower_gives_way_to_one_that_waits(serve, plain):
    server, clip = serve("--host-memory-mib", 48, "--hold-seconds", 0.5), noise(2, 4, 8)
    with RawCall(server.address, open_request(4, 8)) as idle:
        next(idle.responses)
        with RawCall(server.address, open_request(4, 8), chunk_request(clip), None) as waiting:
            assert waiting.read_to_the_end() == (plain.decode(clip).tobytes(), "OK", "")
        _, code, message = idle.read_to_the_end()
    assert code == "UNAVAILABLE"
    assert "which another needs" in message


def test_clients_that_send_more_than_they_said_are_cut_off(serve, plain):
    server = serve("--host-memory-mib", 400)
    server.decode(noise(1))
    before = server.memory_mib()
    requests = [open_request(16, 32, chunk_latents=1), chunk_request(LARGEST_CHUNK)]
    with Hogs(server.address, 1, 30, requests) as hogs:
        wait_for(lambda: hogs.ended() == 30)
    print("MiB before:", before, "at most:", server.memory_mib("VmHWM"))
    assert server.memory_mib("VmHWM") < before + 2 * 400  # Their messages add up to 1920.

    def recovers():
        """gRPC refuses connections until it has seen that the pressure is gone."""
        with suppress(vaestream.UnavailableError):
            return server.decode(noise(2)).tobytes()

    assert wait_for(recovers) == plain.decode(noise(2)).tobytes()


def test_large_chunks_take_turns_and_lose_nothing(serve, plain):
    server = serve("--host-memory-mib", 48)
    # Only the last latent's frames are wanted, so that the rest cost little but their memory.
    clip = noise(4096, 4, 5)
    opening = open_request(4, 5, first_wanted_latent=4095)
    with RawCall(plain.address, opening, chunk_request(clip), None) as call:
        expected = call.read_to_the_end()
    assert (len(expected[0]), expected[1]) == (4 * 32 * 40 * 3, "OK")
    with ExitStack() as stack, ThreadPoolExecutor(4) as pool:
        calls = [stack.enter_context(RawCall(server.address, opening)) for _ in range(4)]
        wait_for(lambda: server.metric("host_memory_waiting_sessions") == 2)
        for call in calls:
            call.send(chunk_request(clip), None)
        assert list(pool.map(RawCall.read_to_the_end, calls)) == [expected] * 4


def test_tails_and_unread_frames_count_at_admission(serve):
    server = serve("--host-memory-mib", 64, "--park-seconds", 0)
    # At 256x256, a tail of 38 latents in fp32, and three steps of four frames that wait for it.
    least = 38 * 16 * 32 * 32 * 4 + 3 * 4 * 256 * 256 * 3
    with ExitStack() as stack:
        stack.enter_context(server.stream(32, 32))
        wait_for(lambda: server.metric('sessions{state="parked"}') == 1)
        each = server.metric("host_memory_reserved_bytes")
        assert least < each < 2 * least
        for _ in range(int(64 * MIB // each) - 1):
            stack.enter_context(server.stream(32, 32))
        with pytest.raises(vaestream.ResourceExhaustedError, match=r"of host memory.*try later"):
            stack.enter_context(server.stream(32, 32))


@pytest.mark.parametrize("flag", ["--host-memory-mib", "--memory-mib"])
def test_a_size_that_can_never_fit_is_not_told_to_try_later(serve, flag):
    with pytest.raises(vaestream.ResourceExhaustedError, match=f"can never fit.*{flag}") as error:
        serve(flag, 32).decode(noise(2, 100, 100))
    assert "later" not in str(error.value)


def test_an_allocation_that_fails_refuses_only_its_session(serve, plain):
    server, clip = serve(), noise(4)
    with server.stream(resume_seconds=0) as neighbour:
        neighbour.send(clip[:, :2])
        frames = list(neighbour.frames())
        limit = int((server.memory_mib("VmData") + 200) * MIB)
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (limit, limit))
        with pytest.raises(vaestream.ResourceExhaustedError, match="cannot allocate"):
            server.decode(noise(2, 60, 104))
        neighbour.send(clip[:, 2:])
        frames += neighbour.frames()
    np.testing.assert_array_equal([frame.data for frame in frames], plain.decode(clip))


def test_the_budgets_follow_the_cgroup_and_the_data_limit(serve, unshare):
    script = """mount -t tmpfs none /sys/fs/cgroup && cd /sys/fs/cgroup && mkdir memory &&
        echo 1048576000 | tee memory.max >memory/memory.limit_in_bytes && exec "$@" """
    server = serve(prefix=[*unshare, "--mount", "sh", "-c", script, "-"])
    assert server.metric("host_memory_limit_bytes") == 200 * MIB
    assert server.metric("memory_limit_bytes") == 600 * MIB
    server = serve(prefix=["prlimit", f"--data={2000 * MIB}"])
    assert 100 * MIB < server.metric("host_memory_limit_bytes") < 420 * MIB


def test_the_weights_count_on_the_cpu(plain):
    # The file holds the decoder's 2.1 million parameters, which oneDNN keeps in a few layouts.
    assert 2.1e6 * 4 < plain.metric("reserved_memory_bytes") < 3 * 2.1e6 * 4
    refusal = run("serve", "--model", DEMO / "model", "--operators", "cpu", "--memory-mib", 4)
    assert (refusal.returncode, refusal.stdout) == (1, "")
    assert "must be above the weights'" in refusal.stderr


def test_a_reservation_that_is_long_idle_gives_way_and_keeps_its_bytes(serve, plain):
    clip = noise(3, 16, 16)
    server = serve("--memory-mib", 80, "--hold-seconds", 0.5, "--reservable", 1)
    with server.stream(16, 16, frames_per_second=0.01, resume_seconds=0) as silent:
        silent.send(clip[:, :2])
        frames = list(silent.frames())

        def another_decodes():
            try:
                return server.decode(noise(2, 16, 16)).size
            except vaestream.ResourceExhaustedError:
                return False

        wait_for(another_decodes)
        assert server.metric("parks_total") == 1
        silent.send(clip[:, 2:])
        frames += silent.frames()
    np.testing.assert_array_equal([frame.data for frame in frames], plain.decode(clip))


def test_one_client_cannot_take_every_session(serve):
    server = serve("--max-client-sessions", 2, "--client-header", "X-Forwarded-For")

    def call(*metadata):
        return stack.enter_context(RawCall(server.address, open_request(), metadata=metadata))

    with ExitStack() as stack:
        for metadata in [(), [("x-forwarded-for", "192.0.2.1")]]:
            for _ in range(2):
                assert next(call(*metadata).responses).HasField("opened")
            _, code, message = call(*metadata).read_to_the_end()
            assert code == "RESOURCE_EXHAUSTED"
            assert "--max-client-sessions" in message


def test_a_clip_of_one_latent_has_no_caches_and_the_same_bytes(serve):
    server, picture = serve(), noise(1, 16, 16)
    held, frames = [], []
    for clip_latents in (1, 0):
        with server.stream(16, 16, clip_latents=clip_latents) as stream:
            for _ in range(2):
                stream.send(picture)
                stream.reset()
                frames += [frame.data for frame in stream.frames()]
            held.append(server.metric("reserved_memory_bytes"))
        wait_for(lambda: server.metric("reserved_memory_bytes") < held[-1])
        server.decode(noise(1, 1, 1))  # It opens only once all that has closed is freed.
        held[-1] -= server.metric("reserved_memory_bytes")
    assert held[0] < held[1] / 4
    np.testing.assert_array_equal(frames, [frames[-1]] * 4)


@pytest.mark.parametrize(
    ("promise", "complaint"),
    [({"clip_latents": 2}, "Open.clip_latents is 2"), ({"chunk_latents": 1}, "as Open said")],
)
def test_a_client_is_held_to_what_its_open_said(plain, promise, complaint):
    chunks = (chunk_request(noise(1)), chunk_request(noise(2), first=1))
    with RawCall(plain.address, open_request(**promise), *chunks) as call:
        pixels, code, message = call.read_to_the_end()
    assert (pixels, code) == (plain.decode(noise(1)).tobytes(), "INVALID_ARGUMENT")
    assert complaint in message
