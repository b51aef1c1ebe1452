"""Carries the `vaestream` program. The package `vaestream` is its client."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

PROGRAM = Path(__file__).with_name("bin") / "vaestream"


def main() -> NoReturn:
    """Becomes the program, and tells it where this Python's cuDNN and cuBLAS may be."""
    folders = [os.getenv("VAESTREAM_NVIDIA_PATH"), *sys.path, os.path.join(sys.prefix, "lib")]
    os.environ["VAESTREAM_NVIDIA_PATH"] = ":".join(filter(None, folders))
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(PROGRAM, ["vaestream", *sys.argv[1:]])
