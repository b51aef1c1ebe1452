"""Starting, stopping, and not being stalled by anything that blocks."""

import fcntl
import os
import re
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, closing
from pathlib import Path

import grpc
import numpy as np
import pytest

import vaestream
from hogs import Hogs
from replica import (
    BINARY,
    CHANNEL_OPTIONS,
    DEMO,
    ENVIRONMENT,
    RawCall,
    chunk_request,
    get,
    noise,
    open_request,
    run,
    wait_for,
)

HANGING = {"LD_PRELOAD": str(Path("tests/libfailing_device.so").absolute())}


def openmp_setting(server, name):
    """As libgomp itself reports it, the last time that it started."""
    assert server.address
    return re.findall(rf"{name} = '(\w+)'", server.log())[-1]


def test_openmp_threads_do_not_spin_unless_the_operator_says(serve):
    report = {"OMP_DISPLAY_ENV": "verbose"}
    assert openmp_setting(serve(settings=report), "GOMP_SPINCOUNT") == "0"
    spinning = serve(settings=report | {"OMP_WAIT_POLICY": "active", "OMP_NUM_THREADS": "1"})
    assert openmp_setting(spinning, "OMP_WAIT_POLICY") == "ACTIVE"


def test_threads_follow_the_cgroups_cpu_limit(serve, unshare, plain):
    script = """mount -t tmpfs none /sys/fs/cgroup && echo 50000 100000 >/sys/fs/cgroup/cpu.max &&
        exec "$@" """
    prefix = [*unshare, "--mount", "sh", "-c", script, "-"]
    server = serve(prefix=prefix, settings={"OMP_DISPLAY_ENV": "true"})
    assert openmp_setting(server, "OMP_NUM_THREADS") == "1"
    # Its fingerprint is that of a server with more threads, so its bytes must be too.
    clip = noise(2, 12, 20)
    np.testing.assert_array_equal(server.decode(clip), plain.decode(clip))


def test_an_old_driver_is_named_and_a_gpu_precision_refuses_the_cpu(tmp_path):
    if "CUDA not built" in run("--version").stdout:
        pytest.skip("this build has no CUDA")
    (tmp_path / "libcuda.so.1").symlink_to(Path("tests/node/libold_driver.so").absolute())
    np.save(tmp_path / "in.npy", noise(1)[None])
    decode = ("decode", tmp_path / "in.npy", "--model", DEMO / "model", "--space", "raw")
    versions = r"driver supports CUDA 11\.8, and this build needs 1\d\.0 or later"
    warned = run(*decode, "-o", tmp_path / "out.npy", LD_LIBRARY_PATH=str(tmp_path))
    assert warned.returncode == 0
    assert re.search(f"Decoding on the CPU.*{versions}", warned.stderr)
    serving = ("serve", "--model", DEMO / "model", "--precision", "fp16")
    refused = run(*serving, LD_LIBRARY_PATH=str(tmp_path))
    assert refused.returncode == 1
    assert re.search(f"fp16 needs a GPU.*{versions}", refused.stderr)


def test_a_metric_names_the_device(plain):
    [model] = vaestream.Replicas(plain.address).models()
    labels = f'fingerprint="{model.fingerprint}",model="demo",operators="cpu",precision="fp32"'
    assert plain.metric(f'model_info{{device="the CPU",{labels}}}') == 1


def test_a_log_that_nobody_reads_stalls_nothing(serve, plain):
    reader, writer = os.pipe()
    with open(reader, "rb"), open(writer, "wb"):
        fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
        server = serve(stderr=writer)
        request = open_request(model="absent" * 20).SerializeToString()
        with grpc.insecure_channel(server.address, CHANNEL_OPTIONS) as channel:
            decode = channel.unary_unary("/vaestream.v1.Decoder/Decode")

            def refusals_overflow_the_log():
                for call in [decode.future(request, 60) for _ in range(200)]:
                    assert call.code() == grpc.StatusCode.NOT_FOUND
                return server.metric("dropped_logs_total")

            wait_for(refusals_overflow_the_log)
        np.testing.assert_array_equal(server.decode(noise(2)), plain.decode(noise(2)))
        server.process.terminate()
        assert server.process.wait(30) == 0


def test_a_device_that_hangs_fails_health_and_its_sessions_move(serve, plain, tmp_path):
    flags = ("--stall-seconds", 1, "--drain-seconds", 0.5)
    server, clip = serve(*flags, settings=HANGING), noise(3)
    with vaestream.Stream([server.address, plain.address], (16, 2, 3), space="raw") as stream:
        (tmp_path / "device_hangs").touch()
        stream.send(clip)
        np.testing.assert_array_equal([frame.data for frame in stream.frames()], plain.decode(clip))
        assert stream.address == plain.address
    assert server.process.wait(30) == 1
    assert "the device has made no progress for" in server.log()
    with pytest.raises(grpc.RpcError):
        server.is_serving()


def test_silent_connections_do_not_block_a_scrape(plain):
    host, port = plain.metrics_address.split(":")
    with ExitStack() as stack:
        for _ in range(20):  # More than it has threads.
            stack.enter_context(socket.create_connection((host, port)))
        assert "vaestream_sessions" in get(plain.metrics_address, "/metrics", seconds=15)


@pytest.mark.parametrize("command", [("serve",), ("bench", "--size", "8x8")], ids=lambda c: c[0])
def test_process_1_exits_on_sigterm_during_a_download(unshare, tmp_path, command):
    with closing(socket.create_server(("127.0.0.1", 0))) as hub:
        hub.settimeout(60)
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.getsockname()[1]}", "no_proxy": "*"}
        settings |= {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_ETAG_TIMEOUT": "100"}
        line = [*unshare, "--pid", "--kill-child", BINARY, *command, "--model", "org/name"]
        with subprocess.Popen(line, env=ENVIRONMENT | settings) as parent, hub.accept()[0]:
            try:
                child = Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text()
                os.kill(int(child), signal.SIGTERM)
                assert parent.wait(30) == 128 + signal.SIGTERM
            finally:
                parent.kill()


def test_a_stalled_reader_that_expires_is_logged_and_counted_whatever_grpc_may_log(serve):
    server = serve("--idle-seconds", 0.5, settings={"GRPC_VERBOSITY": "ERROR"})
    requests = [open_request(8, 8, format="PIXEL_FORMAT_FLOAT32"), chunk_request(noise(40, 8, 8))]
    with Hogs(server.address, 1, 1, requests):
        wait_for(lambda: server.metric('ends_total{code="DEADLINE_EXCEEDED"}') == 1)
        wait_for(lambda: "its client read nothing" in server.log())


def test_a_stream_with_no_open_does_not_hold_up_a_drain(serve):
    server = serve("--drain-seconds", 100)
    with Hogs(server.address, 1, 1, []) as silent:
        server.decode(noise(1))  # By now the server has the other call.
        server.process.terminate()
        wait_for(silent.ended)
    assert server.process.wait(30) == 0


def test_sigint_after_sigterm_ends_the_process(serve, tmp_path):
    server = serve("--drain-seconds", 100, settings=HANGING)
    with RawCall(server.address, open_request()) as call:
        next(call.responses)
        (tmp_path / "device_hangs").touch()
        call.send(chunk_request(noise(1)))
        wait_for(lambda: server.metric('sessions{state="active"}'))
        server.process.terminate()
        wait_for(lambda: not server.is_serving())
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(30) == 128 + signal.SIGINT


def test_a_server_that_was_paused_does_not_take_itself_for_stalled(serve):
    server = serve("--stall-seconds", 1)
    with server.stream(resume_seconds=0) as stream:
        stream.send(noise(40))
        server.process.send_signal(signal.SIGSTOP)
        time.sleep(1.5)
        server.process.send_signal(signal.SIGCONT)
        assert len(list(stream.frames())) == 157
    assert server.is_serving()
