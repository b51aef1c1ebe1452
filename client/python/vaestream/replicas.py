"""Finds servers and connects to them."""

import contextlib
import ipaddress
import itertools
import os
import random
import re
import socket
import threading
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import grpc
from google.protobuf.message import DecodeError

from . import _forking, errors
from . import _messages as wire
from .errors import InvalidArgumentError

File = str | os.PathLike[str]
Metadata = tuple[tuple[str, str], ...]

_LIST_MODELS = "/vaestream.v1.Decoder/ListModels"
_LIST_SECONDS = 10
_CHANNEL_OPTIONS: dict[str, int | str] = {
    # A silent server is pinged after 10 s, and given up 10 s later.
    "grpc.keepalive_time_ms": 10_000,
    "grpc.keepalive_timeout_ms": 10_000,
    "grpc.http2.ping_timeout_ms": 10_000,
    "grpc.http2.max_pings_without_data": 0,
    # Despite its name, this is how long one attempt to connect may take.
    "grpc.min_reconnect_backoff_ms": 5_000,
    # A connection of its own, or it would inherit another channel's failure and backoff.
    "grpc.use_local_subchannel_pool": 1,
}


class Replica(NamedTuple):
    address: str  # A gRPC target.
    name: str = ""  # The HOST:PORT that gave it, if that has several addresses.
    fallback: bool = False  # Most likely a second way to another replica.


class Replicas:
    """Servers that may stand in for one another. Streams that share it take them in turn.

    `addresses` are HOST:PORT or other gRPC targets, as a list or with commas. Each address of a
    HOST is a replica, and its certificate must name HOST. Any of the PEM files implies `tls`.
    Without TLS, a token is sent only to loopback or a Unix socket.

    It connects to nothing yet, and is safe to share among threads. It reads the files at once, and
    again for each connection, so that they can be rotated. While one is unusable, the last good
    ones stay in use.
    """

    def __init__(
        self,
        addresses: str | Sequence[str],
        *,
        tls: bool = False,
        ca_file: File | None = None,
        cert_file: File | None = None,
        key_file: File | None = None,
        token: str | None = None,
        token_file: File | None = None,
    ) -> None:
        listed = addresses.split(",") if isinstance(addresses, str) else addresses
        if not isinstance(listed, Collection) or not all(isinstance(one, str) for one in listed):
            raise InvalidArgumentError(
                f"the server is given as {type(addresses).__name__}; give 'HOST:PORT' as a string, "
                "or several of them"
            )
        self._entries = [entry.strip() for entry in listed]
        if not self._entries or not all(self._entries):
            raise InvalidArgumentError(
                f"{addresses!r} has an empty address; give HOST:PORT, or several with commas"
            )
        for entry in self._entries:
            _check_is_no_url(entry)
        if bool(cert_file) != bool(key_file):
            raise InvalidArgumentError("mutual TLS needs both cert_file and key_file")
        self._uses_tls = bool(tls or ca_file or cert_file)
        self._pem_files = (ca_file, key_file, cert_file)
        self._token, self._token_file = token, token_file
        self._credentials = self._read_credentials()
        for entry in self._entries:
            if (token or token_file) and not self._uses_tls and not _is_loopback(entry):
                raise InvalidArgumentError(
                    f"the token would travel in plaintext to {entry}, which is not loopback; "
                    "pass tls=True or ca_file"
                )
        self._lock = threading.Lock()
        self._tries = itertools.count(1)
        self._last_try: dict[str, int] = {}

    def __deepcopy__(self, _: object) -> "Replicas":
        """A copy of a pipeline shares the servers, and the turns among them."""
        return self

    def models(self) -> list[wire.Model]:
        """The models of the first replica that answers."""
        reasons: dict[str, errors.Error] = {}
        for replica in self._resolve():
            channel, metadata = self._dial(replica)
            with channel:
                call = channel.unary_unary(_LIST_MODELS, wire.ListModelsRequest.SerializeToString)
                try:
                    answer = call(wire.ListModelsRequest(), _LIST_SECONDS, metadata)
                    return list(wire.ListModelsResponse.FromString(answer).models)
                except grpc.RpcError as error:
                    reasons[replica.address] = errors.from_grpc(error)
                except DecodeError as error:
                    reasons[replica.address] = errors.protocol_error(str(error))
        first = next(iter(reasons.values()))
        first.args = (errors.list_reasons(reasons),)
        raise first

    def model(self, name: str = "") -> wire.Model:
        """The model of that name, or the only one."""
        models = self.models()
        found = [model for model in models if name in ("", model.name)]
        if len(found) == 1:
            return found[0]
        names = ", ".join(model.name for model in models)
        if name:
            raise errors.NotFoundError(f"the server has no model {name!r}, only {names}")
        raise InvalidArgumentError(f"the server has the models {names}; name one with model=")

    def _resolve(self) -> list[Replica]:
        return [replica for entry in self._entries for replica in _resolve(entry)]

    def _look_up(self) -> list[Replica]:
        """Every replica: those never tried as they were listed, then the one tried longest ago."""
        found = self._resolve()
        with self._lock:
            tries = {replica.address: self._last_try.get(replica.address, 0) for replica in found}
            found.sort(key=lambda replica: (replica.fallback, tries[replica.address]))
            tries[found[0].address] = next(self._tries)  # So that a look-up beside this differs.
            self._last_try = tries
        return found

    def _connect(self, replica: Replica) -> tuple[grpc.Channel, Metadata]:
        with self._lock:
            self._last_try[replica.address] = next(self._tries)
        return self._dial(replica)

    def _read_credentials(self) -> tuple[grpc.ChannelCredentials | None, Metadata]:
        metadata = _authorization(self._token, self._token_file)
        if not self._uses_tls:
            return None, metadata
        pems = map(_read_pem, self._pem_files, ("CERTIFICATE", "PRIVATE KEY", "CERTIFICATE"))
        return grpc.ssl_channel_credentials(*pems), metadata

    def _dial(self, replica: Replica) -> tuple[grpc.Channel, Metadata]:
        """A new channel, and what its calls must carry."""
        _forking.check_can_connect()
        with contextlib.suppress(OSError, InvalidArgumentError):
            self._credentials = self._read_credentials()
        credentials, metadata = self._credentials
        options = dict(_CHANNEL_OPTIONS)
        if _is_loopback(replica.address):
            options["grpc.enable_http_proxy"] = 0
        if replica.name:
            options["grpc.default_authority"] = replica.name
        pairs = list(options.items())
        if credentials:
            channel = grpc.secure_channel(replica.address, credentials, pairs)
        else:
            channel = grpc.insecure_channel(replica.address, pairs)
        return _forking.track(channel), metadata


Server = Replicas | str | Sequence[str]


def as_replicas(server: Server) -> Replicas:
    return server if isinstance(server, Replicas) else Replicas(server)


def _check_is_no_url(entry: str) -> None:
    if url := re.match(r"(?:http|grpc|tcp)(s?)://([^/]*)", entry, re.IGNORECASE):
        secure, address = url.groups()
        port = "" if re.search(r":\d+$", address) else ":PORT"
        raise InvalidArgumentError(
            f"the server is given as the URL {entry!r}; give {address + port!r}"
            + (", with TLS turned on" if secure else "")
        )


def _read_pem(file: File | None, label: str) -> bytes | None:
    if not file:
        return None
    text = Path(file).read_bytes()
    if f"{label}-----".encode() not in text:
        raise InvalidArgumentError(f"{file} holds no {label} in PEM format")
    return text


def _authorization(token: str | None, file: File | None) -> Metadata:
    if file:
        if token is not None:
            raise InvalidArgumentError("give token or token_file, not both")
        token = Path(file).read_text("latin-1")
    if token is None:
        return ()
    if not re.fullmatch(r"[ -~]+", token.strip()):
        raise InvalidArgumentError(f"{file or 'the token'} must be one line of printable ASCII")
    return (("authorization", f"Bearer {token.strip()}"),)


def _is_loopback(address: str) -> bool:
    if address.startswith("unix:"):
        return True
    host = re.sub(r"^(dns:///|dns:|ipv4:|ipv6:)|:\d+$", "", address).strip("[]")
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return ip.is_loopback or ip.is_unspecified  # A wildcard address reaches this host too.


def _resolve(entry: str) -> list[Replica]:
    host, _, port = entry.partition(":")
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM) if port.isdigit() else []
    except (OSError, UnicodeError):
        found = []
    ips = list({str(address[0]) for *_, address in found})
    # With nothing to choose from, gRPC gets the name: it may have a proxy, or say what is wrong.
    if len(ips) < 2:
        return [Replica(entry)]
    random.SystemRandom().shuffle(ips)  # Generators seed `random`, and all with the same seed.
    has_v4 = any(":" not in ip for ip in ips)
    return [
        Replica(f"[{ip}]:{port}", entry, has_v4) if ":" in ip else Replica(f"{ip}:{port}", entry)
        for ip in ips
    ]
