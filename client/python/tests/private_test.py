"""`vaestream.serve`: a server that starts, restarts and ends with its program."""

import gc
import os
import signal
import stat
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

import vaestream
from support import BINARY, DEMO, DEMO_LATENTS, ROOT, open_stream, run, seeded, wait_for

# It forks a child that outlives it, as a data loader's worker may, and decodes for each line.
PARENT = """
import os, sys, time
import numpy, vaestream

server = vaestream.serve(sys.argv[1], device="cpu")
if not (child := os.fork()):
    time.sleep(60)
    os._exit(0)
print(server.pid, server.address, child, flush=True)
for line in sys.stdin:
    print(len(vaestream.decode(server, numpy.zeros((16, 2, 1, 2)), space="raw")), flush=True)
"""


def start(**options):
    return vaestream.serve(DEMO / "model", **{"device": "cpu", **options})


def folder_of(address):
    return Path(address.removeprefix("unix:")).parent


def facts_of(pid):
    """The process's state and parent, and so on."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def is_running(pid):
    try:
        return facts_of(pid)[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def decode(server):
    return vaestream.decode(server, seeded(2), space="normalized")


def test_it_gives_the_demos_frames_to_its_user_alone_and_leaves_nothing():
    with start() as server:
        frames = vaestream.decode(server, DEMO_LATENTS[:, :2], space="normalized", format="float32")
        np.testing.assert_allclose(frames[:, ::5, ::5], np.load(DEMO / "frames.npy")[:5], atol=1e-4)
        assert server.model().weights_digest in run(BINARY, "models", "--server", str(server))
        folder = folder_of(server.address)
        assert (folder / "socket").is_socket()
        assert (stat.S_IMODE(folder.stat().st_mode), folder.stat().st_uid) == (0o700, os.getuid())
    assert not folder.exists()
    assert not is_running(server.pid)
    with pytest.raises(vaestream.FailedPreconditionError, match="has been closed"):
        decode(server)


def test_it_is_started_again_under_a_stream_and_between_calls(server, caplog):
    latents = seeded(8)
    expected = vaestream.decode(server.address, latents, space="normalized")
    with start() as private:
        with open_stream(private) as stream:
            stream.send(latents[:, :4])
            frames = list(stream.frames())
            os.kill(private.pid, signal.SIGKILL)
            stream.send(latents[:, 4:])
            stream.end()
            np.testing.assert_array_equal([one.data for one in frames + list(stream)], expected)
        os.kill(private.pid, signal.SIGKILL)
        assert private.model().latent_channels == 16
        os.kill(private.pid, signal.SIGTERM)
        wait_for(lambda: caplog.text.count("starting it again") == 3)  # With no call to prompt it.
        np.testing.assert_array_equal(decode(private), decode(server.address))
    assert "was ended by signal 9" in caplog.text


def test_a_restart_that_fails_says_why_and_the_next_call_tries_again(tmp_path):
    model = tmp_path / "model"
    model.symlink_to(DEMO / "model")
    with vaestream.serve(model, device="cpu") as server:
        model.unlink()
        os.kill(server.pid, signal.SIGKILL)
        with pytest.raises(vaestream.FailedPreconditionError, match=r"(?s)status 1.*no model at"):
            decode(server)
        model.symlink_to(DEMO / "model")
        assert len(decode(server)) == 5


def test_it_ends_with_its_last_reference_wherever_temporary_files_go(tmp_path, monkeypatch):
    unfit = tmp_path / ("too long for a socket?" * 6)
    unfit.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(unfit))
    server = start()
    pid, folder = server.pid, folder_of(server.address)
    assert server.model().name == "model"
    del server
    gc.collect()
    assert not is_running(pid)
    assert not folder.exists()


def test_a_killed_keeper_takes_the_server_with_it():
    with start() as server:
        os.kill(int(facts_of(server.pid)[1]), signal.SIGKILL)
        wait_for(lambda: not is_running(server.pid) and not folder_of(server.address).exists())


def test_two_processes_work_side_by_side_and_sigkill_leaves_nothing():
    command = [sys.executable, "-c", PARENT, DEMO / "model"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    options = {"env": {**os.environ, "PYTHONPATH": str(ROOT / "client/python")}, "process_group": 0}
    with ExitStack() as stack:
        parents = [stack.enter_context(subprocess.Popen(command, **pipes, **options)) for _ in "ab"]
        reports = [parent.stdout.readline().split() for parent in parents]
        stack.callback(os.kill, int(reports[0][2]), signal.SIGKILL)
        for parent in parents:
            print(file=parent.stdin)
        assert [parent.stdout.readline() for parent in parents] == ["5\n", "5\n"]
        # The first dies alone, and the second with its whole process group, as a shell's job does.
        for parent, (pid, address, _), kill in zip(
            parents, reports, (os.kill, os.killpg), strict=True
        ):
            print(file=parent.stdin)
            assert parent.stdout.readline() == "5\n"
            left = [pid, facts_of(pid)[1]]
            kill(parent.pid, signal.SIGKILL)
            wait_for(lambda left=left: not any(map(is_running, left)))
            assert not folder_of(address).exists()


@pytest.mark.parametrize(
    ("options", "kind", "text"),
    [
        ({"device": "mps"}, "InvalidArgumentError", "'cpu', 'cuda' or 'cuda:N'"),
        ({"device": "cuda:1"}, "InvalidArgumentError", "CUDA_VISIBLE_DEVICES=-1 names 1 GPUs"),
        ({"device": "cuda"}, "FailedPreconditionError", "(?s)cannot use cuda:.*cpu operators: "),
        ({"precision": "fp16"}, "FailedPreconditionError", "fp16 needs a GPU"),
        ({"flags": ["--fast"]}, "FailedPreconditionError", "(?s)status 2.*--fast"),
        ({"flags": "--max-sessions 1"}, "InvalidArgumentError", "give a list"),
        ({"flags": ["--listen=127.0.0.1:0"]}, "InvalidArgumentError", "its own socket"),
    ],
)
def test_a_refusal_says_why_and_leaves_nothing(options, kind, text, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    with tempfile.TemporaryDirectory(dir="/tmp") as base:
        monkeypatch.setattr(tempfile, "tempdir", base)
        with pytest.raises(getattr(vaestream, kind), match=text):
            start(**options)
        assert not os.listdir(base)


def test_the_server_sees_only_the_chosen_gpu_and_takes_flags(tmp_path, monkeypatch):
    program = tmp_path / "vaestream"
    program.write_text('#!/bin/sh\necho "GPU $CUDA_VISIBLE_DEVICES, $*"\nexit 1\n')
    program.chmod(0o755)
    monkeypatch.setenv("VAESTREAM_BINARY", str(program))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3, GPU-8f2a,0")
    with pytest.raises(vaestream.FailedPreconditionError, match="GPU GPU-8f2a, serve") as raised:
        start(device="cuda:1", flags=["--max-frame", "64x64"])
    assert "--max-frame 64x64" in str(raised.value)
    assert str(raised.value).count("--max-frame") == 1


def test_without_the_program_it_says_what_to_install(monkeypatch):
    monkeypatch.delenv("VAESTREAM_BINARY")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(vaestream.FailedPreconditionError, match="install the wheel"):
        start()
