"""What a replica needs to take over from another. tests/resume has the clients' rules."""

import signal
import subprocess

import numpy as np
import pytest

import vaestream
from replica import RawCall, noise, open_request, run, wait_for


def test_replicas_announce_one_depth_and_say_when_their_bytes_differ(serve, plain, caplog):
    same, other = serve(), serve("--precision", "int8")
    models = [vaestream.Replicas(server.address).model() for server in (plain, same, other)]
    # By hand, in decoder/families/wan/wan_test.cc. This model is too narrow to use Winograd.
    assert {(model.least_history_latents, model.history_latents) for model in models} == {(38, 44)}
    assert models[0].fingerprint == models[1].fingerprint != models[2].fingerprint

    clip = noise(48, 1, 1)
    with vaestream.Stream([same.address, other.address], (16, 1, 1), space="raw") as stream:
        stream.send(clip[:, :46])
        assert len(list(stream.frames())) == 181
        same.close()
        stream.send(clip[:, 46:])
        frames = [frame.data for frame in stream.frames()]
    np.testing.assert_array_equal(frames, other.decode(clip)[181:])
    assert "frames may differ slightly" in caplog.text


def test_a_client_leaves_a_frozen_replica_that_sent_heartbeats_until_then(serve, plain, caplog):
    server, clip = serve(), noise(3)
    with RawCall(server.address, open_request(heartbeat_ms=1)) as call:
        assert next(call.responses).opened.heartbeat_ms == 50
        assert [next(call.responses).WhichOneof("response") for _ in range(3)] == ["heartbeat"] * 3
    addresses = [server.address, plain.address]
    with vaestream.Stream(addresses, (16, 2, 3), space="raw", stall_seconds=1) as stream:
        server.process.send_signal(signal.SIGSTOP)
        stream.send(clip)
        np.testing.assert_array_equal([frame.data for frame in stream.frames()], plain.decode(clip))
    assert "not even a heartbeat" in caplog.text


def admits(replicas):
    try:
        return replicas.models()
    except (vaestream.UnauthenticatedError, vaestream.UnavailableError):
        return False


def test_tokens_are_rotated_without_a_restart(serve, tmp_path):
    accepted, sent = tmp_path / "accepted", tmp_path / "sent"
    accepted.write_text("old\n")
    sent.write_text("old\n")
    server = serve("--token-file", accepted)
    client = vaestream.Replicas(server.address, token_file=sent)
    old, new = (vaestream.Replicas(server.address, token=token) for token in ("old", "new"))
    assert (bool(admits(old)), admits(new)) == (True, False)

    accepted.write_text("old\r\n\n new \n")
    wait_for(lambda: admits(new))
    assert admits(old)
    accepted.write_text("\n")  # Must neither open the server nor close it.
    wait_for(lambda: admits(new) and "Keeping the earlier" in server.log())
    assert not admits(vaestream.Replicas(server.address))

    accepted.write_text("new")
    wait_for(lambda: not admits(old))
    assert not admits(client)
    sent.write_text("new")
    assert admits(client)
    sent.unlink()
    assert admits(client)


def test_certificates_are_rotated_without_a_restart(serve, tmp_path):
    for name in ("old", "new"):
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
        request += f" -subj /CN={name} -addext subjectAltName=IP:127.0.0.1"
        request += f" -keyout {name}.key -out {name}.pem"
        subprocess.run(request.split(), cwd=tmp_path, check=True, capture_output=True)

    def install(source, name):
        (tmp_path / name).write_text((tmp_path / source).read_text())

    for source, name in [("old.pem", "tls.pem"), ("old.key", "tls.key"), ("old.pem", "ca.pem")]:
        install(source, name)
    server = serve("--tls-cert", "tls.pem", "--tls-key", "tls.key")
    client = vaestream.Replicas(server.address, ca_file=tmp_path / "ca.pem")
    with vaestream.Stream(client, (16, 2, 3), space="raw", resume_seconds=0) as stream:
        install("new.pem", "tls.pem")  # Without its key as yet.
        wait_for(lambda: client.models() and "have changed" in server.log())
        assert admits(client)
        install("new.key", "tls.key")
        wait_for(lambda: not admits(client))
        install("new.pem", "ca.pem")
        assert admits(client)
        stream.send(noise(1))
        assert len(list(stream.frames())) == 1
    assert (
        run("models", "--server", server.address, "--tls-ca", tmp_path / "ca.pem").returncode == 0
    )


def test_a_bad_stall_time_is_refused():
    with pytest.raises(vaestream.InvalidArgumentError, match="stall_seconds is -1"):
        vaestream.Stream("127.0.0.1:1", (16, 2, 3), space="raw", stall_seconds=-1)
