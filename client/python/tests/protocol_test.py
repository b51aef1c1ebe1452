"""The package's messages against decoder.proto, and against the code that protoc makes of it."""

import importlib

import pytest

import vaestream
from listening import listening
from support import PROGRAMS, ROOT, open_stream, run
from vaestream import _messages as wire


def test_the_generated_files_are_current(tmp_path):
    run("bash", ROOT / "client/python/generate", PROGRAMS / "protoc", tmp_path)
    for name in ("_decoder.binpb", "_decoder.pyi"):
        committed = (ROOT / "client/python/vaestream" / name).read_bytes()
        assert committed == (tmp_path / name).read_bytes(), "run client/python/generate"


def test_they_equal_and_stand_beside_protocs_code(tmp_path, monkeypatch):
    folder = ROOT / "proto/vaestream/v1"
    run(PROGRAMS / "protoc", f"--python_out={tmp_path}", "decoder.proto", cwd=folder)
    monkeypatch.syspath_prepend(tmp_path)
    theirs = importlib.import_module("decoder_pb2")
    for name, value in vars(theirs).items():
        if name[0] != "_" and name != "DESCRIPTOR":
            ours = getattr(wire, name)
            assert ours == value if isinstance(value, int) else ours is not value


def test_a_malformed_response_is_an_error():
    with (
        listening(lambda *_: iter([b"\x12\x05ab"]), serialize=None) as address,
        pytest.raises(vaestream.UnavailableError, match="protocol"),
    ):
        open_stream(address).__enter__()
