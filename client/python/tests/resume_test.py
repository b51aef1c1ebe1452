"""Resuming on real servers. tests/resume/scenarios.toml has the rules, case by case."""

import os
import random
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager

import pytest

import vaestream
from listening import listening
from support import ROOT, assert_clips, cpp_frames, open_stream, seeded, serve, wait_for
from vaestream import _messages as wire

COUNT = 60  # Past the depth of history.
LATENTS = seeded(COUNT)


@pytest.fixture(scope="module")
def expected(server, tmp_path_factory):
    return cpp_frames(server, LATENTS, tmp_path_factory.mktemp("resume"))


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


def test_a_silent_server_is_given_up(monkeypatch):
    monkeypatch.setattr("vaestream._session._OPEN_SECONDS", 0.3)
    with (
        listening(lambda requests, _: iter(list(requests))) as silent,
        pytest.raises(vaestream.UnavailableError, match=r"no answer within 0\.3 s"),
    ):
        open_stream(silent).__enter__()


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
                    stream._session.send(wire.DATA_TYPE_FLOAT32, [b"too short for a latent"])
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
