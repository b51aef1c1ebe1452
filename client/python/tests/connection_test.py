import socket

import pytest

import vaestream
from support import BINARY, open_stream, run, seeded, serve
from vaestream import Replicas


def count_frames(server):
    return len(vaestream.decode(server, seeded(2), space="normalized"))


@pytest.fixture
def closed_port():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


def test_models_are_those_that_the_command_line_prints(server, closed_port):
    (model,) = Replicas([closed_port, server.address]).models()
    line = [model.name, model.architecture, model.operator_set, model.precision]
    assert run(BINARY, "models", "--server", server.address).split() == [
        *line,
        model.weights_digest,
    ]
    with pytest.raises(vaestream.NotFoundError, match=f"no model 'x', only {model.name}"):
        Replicas(server.address).model("x")


def test_an_unreachable_replica_is_passed_over_or_named(server, closed_port):
    assert count_frames(f"{closed_port}, {server.address}") == 5
    for call in (count_frames, Replicas.models):
        text = f"server {closed_port}: nothing is listening there; .*`vaestream serve --model"
        with pytest.raises(vaestream.UnavailableError, match=text):
            call(Replicas(closed_port))


def test_streams_take_replicas_in_turn(server):
    with serve() as other:
        replicas = Replicas([server.address, other.address])
        used = []
        for _ in range(4):
            with open_stream(replicas) as stream:
                used.append(stream.address)
        assert used == 2 * [server.address, other.address]


def test_each_address_of_a_name_is_a_replica_under_that_name(secrets, tls_options, monkeypatch):
    found = [(0, 0, 0, "", (ip, 0)) for ip in ("::1", "127.0.0.2", "127.0.0.3")]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: found)
    with serve(*tls_options, "--listen", "127.0.0.2:0") as first:
        port = first.address.split(":")[1]
        with serve(*tls_options, "--listen", f"127.0.0.3:{port}") as second:
            expected = {first.address, second.address}
            replicas = Replicas(f"localhost:{port}", ca_file=secrets / "ca.pem", token="secret")
            with open_stream(replicas) as one, open_stream(replicas) as two:
                assert {one.address, two.address} == expected


def test_tls_and_the_token(secure_server, secrets):
    address, ca_file = secure_server.address, secrets / "ca.pem"
    assert count_frames(Replicas(address, ca_file=ca_file, token_file=secrets / "token")) == 5
    for call in (count_frames, Replicas.models):
        for token in (None, "wrong"):
            with pytest.raises(vaestream.UnauthenticatedError):
                call(Replicas(address, ca_file=ca_file, token=token))
    for tls in (False, True):  # The system's roots do not know the certificate.
        with pytest.raises(vaestream.UnavailableError, match="both sides or neither use TLS"):
            count_frames(Replicas(address, tls=tls, token="secret"))


def test_mutual_tls(secrets, tls_options):
    options = {"ca_file": secrets / "ca.pem", "token": "secret"}
    identity = {"cert_file": secrets / "ca.pem", "key_file": secrets / "key.pem"}
    with serve(*tls_options, "--tls-client-ca", secrets / "ca.pem") as server:
        assert count_frames(Replicas(server.address, **options, **identity)) == 5
        with pytest.raises(vaestream.UnavailableError):
            count_frames(Replicas(server.address, **options))


def test_a_token_travels_in_plaintext_on_loopback(secrets):
    with serve("--token-file", secrets / "token") as server:
        assert count_frames(Replicas(server.address, token="secret")) == 5


@pytest.mark.parametrize(
    ("addresses", "options", "text"),
    [
        ("127.0.0.1:1,", {}, "empty address"),
        ([], {}, "empty address"),
        ("http://127.0.0.1:1/", {}, "URL 'http://127.0.0.1:1/'; give '127.0.0.1:1'$"),
        ("127.0.0.1:1,https://localhost", {}, "give 'localhost:PORT', with TLS turned on"),
        ("127.0.0.1:1,gpu.invalid:1", {"token": "t"}, "plaintext to gpu.invalid:1"),
        ("127.0.0.1.invalid:1", {"token": "t"}, "plaintext"),
        ("127.0.0.1:1", {"token": "a\nb"}, "one line of printable ASCII"),
        ("127.0.0.1:1", {"token": ""}, "one line of printable ASCII"),
        ("127.0.0.1:1", {"token": "t", "token_file": __file__}, "not both"),
        ("127.0.0.1:1", {"cert_file": __file__}, "both cert_file and key_file"),
        ("127.0.0.1:1", {"ca_file": __file__}, "holds no CERTIFICATE"),
    ],
)
def test_wrong_options_are_refused_before_any_connection(addresses, options, text):
    with pytest.raises(vaestream.InvalidArgumentError, match=text):
        Replicas(addresses, **options)
