import itertools
import os
import random
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest

import vaestream
from relay import relay
from support import ROOT, assert_clips, blocking, cpp_frames, open_stream, seeded, serve, wait_for
from vaestream import _messages as wire

COUNT = 60  # Past the depth of history.
LATENTS = seeded(COUNT)


@pytest.fixture(scope="module")
def expected(server, tmp_path_factory):
    return cpp_frames(server, LATENTS, tmp_path_factory.mktemp("resume"))


def send_all(stream):
    stream.send(LATENTS)
    return []


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["SIGKILL", "SIGTERM"])
@pytest.mark.parametrize(("sent", "behind"), [(0, 0), (10, 7), (50, 0), (55, 8)])
def test_a_lost_server_changes_no_byte(server, client, expected, caplog, how, sent, behind):
    def steps(stream):
        if sent:
            stream.send(LATENTS[:, :sent])
        yield behind
        assert stream.address == doomed.address
        doomed.process.send_signal(how)
        wait_for(lambda: doomed.process.poll() is not None)
        stream.send(LATENTS[:, sent:])

    with serve() as doomed:
        assert_clips(client([doomed.address, server.address], steps), expected)
    assert f"resuming on {server.address} at frame" in caplog.text


def in_halves(responses):
    for response in responses:
        if data := response.frame_part.data:
            half = len(data) // 2
            for at in (0, half):
                response.frame_part.offset, response.frame_part.data = at, data[at : at + half]
                yield response
        else:
            yield response


@pytest.mark.parametrize("seed", range(6))
def test_breaks_at_any_message_change_no_byte(server, client, expected, monkeypatch, seed):
    monkeypatch.setattr("vaestream._session._LONGEST_BACKOFF", 0.01)
    rng, cuts = random.Random(seed), random.Random(seed)
    counts = rng.sample([1, 2, 3, COUNT], 4)
    calls = itertools.count()

    def cut(_, responses):
        # The first few calls get Opened, and then end anywhere: in a frame, a replay or a reset.
        length = 1 + cuts.randrange(cuts.choice([3, 15, 300])) if next(calls) < 8 else None
        return itertools.islice(in_halves(responses), length)

    def steps(stream):
        for count in counts:
            for chunk in np.array_split(LATENTS[:, :count], min(count, 5), axis=1):
                stream.send(chunk)
                yield rng.choice([0, 3, 100])
            stream.reset()

    with relay(server, cut) as address:
        assert_clips(client(address, steps), *(expected[: 4 * count - 3] for count in counts))
    assert next(calls) > 3


def with_model(**changes):
    def tamper(_, responses):
        first = next(responses)
        first.opened.model.MergeFrom(wire.Model(**changes))
        yield first
        yield from responses

    return tamper


def test_the_tail_is_as_deep_as_the_server_says(server, expected):
    depth = vaestream.Replicas(server.address).model().history_latents + 5
    openings = []

    def tamper(opening, responses):
        openings.append(opening)
        responses = with_model(history_latents=depth)(opening, responses)
        # Opened, latent 0's frame and answer, and then four frames and an answer for each latent.
        return itertools.islice(responses, 3 + 5 * 54 if len(openings) == 1 else None)

    with relay(server, tamper) as address, open_stream(address) as stream:
        stream.send(LATENTS)
        assert_clips(list(stream.frames()), expected)
    assert (openings[1].first_latent, openings[1].first_wanted_latent) == (55 - depth, 55)


def lose_first(others, **options):
    def steps(stream):
        stream.send(LATENTS[:, :3])
        yield 0
        doomed.process.kill()
        stream.send(LATENTS[:, 3:])

    with serve() as doomed:
        return blocking([doomed.address, *others], steps, **options)


def test_other_weights_are_passed_over_or_named(server, expected):
    digest = vaestream.Replicas(server.address).model().weights_digest
    with relay(server, with_model(weights_digest="sha256:other")) as other:
        assert_clips(lose_first([other, server.address]), expected)
        with pytest.raises(vaestream.FailedPreconditionError, match=f"sha256:other.*{digest}"):
            lose_first([other], resume_seconds=1.5)


def test_another_operator_set_is_used_with_a_warning(server, expected, caplog):
    with relay(server, with_model(operator_set="sm90")) as other:
        assert_clips(lose_first([other]), expected)
    assert "runs sm90 in fp32, and the clip began with cpu in fp32" in caplog.text


def test_resuming_gives_up_or_is_off(server):
    with pytest.raises(vaestream.UnavailableError, match=r"no replica took over within 0\.3 s: "):
        lose_first([], resume_seconds=0.3)
    with pytest.raises(vaestream.UnavailableError, match=r"^server 127\.0\.0\.1"):
        lose_first([server.address], resume_seconds=0)


def test_a_silent_server_is_given_up(server, monkeypatch):
    monkeypatch.setattr("vaestream._session._OPEN_SECONDS", 0.3)
    with (
        relay(
            server, lambda _, responses: (r for r in responses if not r.HasField("opened"))
        ) as silent,
        pytest.raises(vaestream.UnavailableError, match=r"no answer within 0\.3 s"),
    ):
        open_stream(silent).__enter__()


@pytest.mark.parametrize(
    ("dropped", "text"),
    [
        (1, "bytes 576 to 1152 of frame 0, after 0"),
        (2, "bytes 0 to 576 of frame 1, after 576 of frame 0"),
        (3, "acknowledged latent 1 out of turn"),
        (range(4, 6), "frame 2 in place of 1"),
    ],
)
def test_a_lost_message_is_an_error_and_never_a_wrong_frame(server, client, dropped, text):
    def drop(_, responses):
        gone = np.atleast_1d(dropped)
        return (each for i, each in enumerate(in_halves(responses)) if i not in gone)

    with relay(server, drop) as address, pytest.raises(vaestream.InternalError, match=text):
        client(address, send_all, resume_seconds=0)


@contextmanager
def balancer(*options):
    """The shipped HAProxy before three servers, on a loopback address of their own."""
    host = "127." + ".".join(str(random.SystemRandom().randint(1, 254)) for _ in range(3))
    settings = {"VAESTREAM_LISTEN": f"{host}:27100", "VAESTREAM_STATUS_LISTEN": f"{host}:27200"}
    with ExitStack() as stack:
        servers = []
        for i in (1, 2, 3):
            ports = ["--listen", f"{host}:{27100 + i}", "--probe-listen", f"{host}:{27200 + i}"]
            servers.append(stack.enter_context(serve(*ports, *options)))
            settings[f"VAESTREAM_REPLICA_{i}"] = servers[-1].address
            settings[f"VAESTREAM_PROBE_{i}"] = str(27200 + i)
        command = [os.environ["HAPROXY"], "-db", "-f", ROOT / "deploy/haproxy/haproxy.cfg"]
        stack.callback(stack.enter_context(subprocess.Popen(command, env=settings)).kill)
        wait_for(lambda: answers(settings["VAESTREAM_LISTEN"]))
        yield settings["VAESTREAM_LISTEN"], servers


def answers(address):
    try:
        return vaestream.Replicas(address).models()
    except vaestream.UnavailableError:
        return False


@pytest.mark.skipif(not os.getenv("HAPROXY"), reason="haproxy is not installed")
class TestBehindHAProxy:
    def test_full_replicas_are_passed_over(self, expected):
        with balancer("--max-sessions", 1) as (address, servers), ExitStack() as stack:
            # The balancer does not see these two, so it goes on offering their replicas.
            for server in servers[:2]:
                stack.enter_context(open_stream(server.address))
            stream = stack.enter_context(open_stream(address))
            with pytest.raises(vaestream.ResourceExhaustedError, match="sessions"):
                open_stream(address).__enter__()
            stream.send(LATENTS)
            assert_clips(list(stream.frames()), expected)

    def test_errors_get_through_at_once(self):
        with balancer() as (address, _):
            with pytest.raises(vaestream.NotFoundError):
                open_stream(address, model="other").__enter__()
            for _ in range(5):
                with open_stream(address, resume_seconds=0) as stream:
                    stream.send(LATENTS * np.nan)
                    start = time.monotonic()
                    with pytest.raises(vaestream.InvalidArgumentError):
                        list(stream)
                    assert time.monotonic() - start < 1.9  # The server would wait for 2 s.

    def test_a_stream_outlives_two_of_three_replicas(self, expected, caplog):
        with balancer("--max-sessions", 1) as (address, servers), ExitStack() as stack:
            holders = [stack.enter_context(open_stream(server.address)) for server in servers[1:]]
            stream, frames = stack.enter_context(open_stream(address)), []
            for i, how in enumerate([signal.SIGTERM, signal.SIGKILL]):
                stream.send(LATENTS[:, 25 * i : 25 * i + 25])
                frames += stream.frames(behind=5)
                servers[i].process.send_signal(how)
                holders[i].close()
                wait_for(lambda i=i: caplog.text.count("resuming on") > i)
            stream.send(LATENTS[:, 50:])
            assert_clips(frames + list(stream.frames()), expected)
