"""One server and one reference for all the tests, each of which runs in an empty folder."""

import subprocess

import pytest
import torch

from program import BINARY, DEMO, ON_THE_CPU
from server import Server
from wan import Reference


@pytest.fixture(scope="session")
def server():
    with Server(BINARY, ON_THE_CPU) as running:
        yield running


@pytest.fixture(scope="session")
def reference():
    torch.set_num_threads(1)
    return Reference(DEMO / "model")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert not list(tmp_path.rglob(".vaestream-*"))


@pytest.fixture
def decode(server):
    """Runs `vaestream decode` on the words of a line, checks its status, and returns its stderr."""

    def run(line, status=0, on=("--server", server.address)):
        command = [BINARY, "decode", *line.split(), *on]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
        assert done.returncode == status, done.stderr
        return done.stderr

    return run
