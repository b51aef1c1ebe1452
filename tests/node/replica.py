"""A real server on loopback, and what an operator can see of it."""

import http.client
import os
import queue
import re
import subprocess
import time
from contextlib import closing
from pathlib import Path

import grpc
import numpy as np

import vaestream
from vaestream import _messages as wire

BINARY = Path("vaestream").absolute()
DEMO = Path("tests/demo").absolute()
MIB = 1 << 20
# Without the settings that tests run under, which the program must not need.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("OMP_")}
CHANNEL_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]


def wait_for(condition, pause=0.02):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return result


def noise(count, height=2, width=3, seed=0):
    """Latents, as [channels, count, height, width]."""
    return np.random.default_rng(seed).standard_normal((16, count, height, width), np.float32)


def get(address, path, seconds=30):
    with closing(http.client.HTTPConnection(address, timeout=seconds)) as connection:
        connection.request("GET", path)
        return connection.getresponse().read().decode()


def run(*arguments, prefix=(), **settings):
    """The program, to its end. `settings` add to its environment."""
    command = list(map(str, [*prefix, BINARY, *arguments]))
    env = ENVIRONMENT | settings
    return subprocess.run(command, capture_output=True, text=True, timeout=120, env=env)


class Replica:
    """Starts in the background, on the CPU with the demo model. Its log is in `folder`."""

    def __init__(self, folder, *flags, host="127.0.0.1", ports=(0, 0, 0), stderr=None, **options):
        self._log = Path(folder, f"server-{time.monotonic_ns()}.log")
        self._addresses = []
        command = [*options.get("prefix", ()), BINARY, "serve", "--operators", "cpu", *flags]
        command += ["--model", f"demo={options.get('model', DEMO / 'model')}"]
        for flag, port in zip(("--listen", "--probe-listen", "--metrics"), ports, strict=True):
            command += [flag, f"{host}:{port}"]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                list(map(str, command)),
                stdout=subprocess.PIPE,
                stderr=stderr or log,
                text=True,
                cwd=folder,
                env=ENVIRONMENT | options.get("settings", {}),
            )

    def close(self):
        with self.process:
            self.process.kill()

    def _address(self, index):
        while len(self._addresses) < 3:
            line = self.process.stdout.readline()
            assert line, f"the server exited with status {self.process.wait()}: {self.log()}"
            self._addresses.append(line.split()[-1])
        return self._addresses[index]

    @property
    def address(self):
        """Waits until the server is ready."""
        return self._address(0)

    @property
    def metrics_address(self):
        return self._address(2)

    def log(self):
        return self._log.read_text()

    def metric(self, series):
        page = get(self.metrics_address, "/metrics")
        found = re.search(rf"^vaestream_{re.escape(series)} (\S+)$", page, re.MULTILINE)
        return float(found[1]) if found else 0

    def is_serving(self):
        with grpc.insecure_channel(self._address(1), CHANNEL_OPTIONS) as channel:
            return channel.unary_unary("/grpc.health.v1.Health/Check")(b"", 30) == b"\x08\x01"

    def memory_mib(self, field="VmRSS"):
        """As the kernel counts it."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1024

    def stream(self, height=2, width=3, **options):
        return vaestream.Stream(self.address, (16, height, width), space="raw", **options)

    def decode(self, latents):
        return vaestream.decode(self.address, latents, space="raw", resume_seconds=0)


def open_request(height=2, width=3, **fields):
    opening = wire.Open(channels=16, height=height, width=width, space="LATENT_SPACE_RAW", **fields)
    return wire.DecodeRequest(open=opening)


def chunk_request(latents, first=0):
    dtype = "DATA_TYPE_FLOAT16" if latents.dtype == np.float16 else "DATA_TYPE_FLOAT32"
    chunk = wire.Chunk(first_latent=first, latents=latents.shape[1], dtype=dtype)
    chunk.layout, chunk.data = wire.LAYOUT_CTHW, latents.tobytes()
    return wire.DecodeRequest(chunk=chunk)


class RawCall:
    """A Decode call that sends just what it is given, as a client in another language would."""

    def __init__(self, address, *requests, metadata=()):
        self._requests = queue.SimpleQueue()
        self._channel = grpc.insecure_channel(address, CHANNEL_OPTIONS)
        self.responses = self._channel.stream_stream(
            "/vaestream.v1.Decoder/Decode",
            wire.DecodeRequest.SerializeToString,
            wire.DecodeResponse.FromString,
        )(iter(self._requests.get, None), timeout=120, metadata=metadata)
        self.send(*requests)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.send(None)
        self._channel.close()

    def send(self, *requests):
        """None half-closes."""
        for request in requests:
            self._requests.put(request)

    def read_to_the_end(self):
        """The bytes of the frames, the status code's name and its message."""
        pixels = b""
        try:
            for response in self.responses:
                pixels += response.frame_part.data
        except grpc.RpcError as error:
            return pixels, error.code().name, error.details()
        return pixels, "OK", ""
