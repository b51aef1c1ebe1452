"""Finds the `vaestream` program, and gives it its environment."""

import importlib
import importlib.util
import os
import re
import shutil
import sys

from ..errors import FailedPreconditionError, InvalidArgumentError


def find_program() -> str:
    if named := os.getenv("VAESTREAM_BINARY"):
        if not (found := shutil.which(named)):
            raise FailedPreconditionError(f"VAESTREAM_BINARY is {named}, which is not a program")
    elif importlib.util.find_spec("vaestream_server"):
        found = str(importlib.import_module("vaestream_server").PROGRAM)
    elif not (found := shutil.which("vaestream")):
        raise FailedPreconditionError(
            f"{sys.executable} has vaestream's client but not its server; install the wheel "
            "vaestream-server, which `tools/bazel build //deploy:wheels` builds for Linux on "
            "x86-64, or set VAESTREAM_BINARY to the program"
        )
    return os.path.abspath(found)


def environment(device: str | None) -> dict[str, str]:
    """This process's, with only `device` visible, and the folders of its cuDNN and cuBLAS."""
    folders = [os.getenv("VAESTREAM_NVIDIA_PATH"), *sys.path, os.path.join(sys.prefix, "lib")]
    variables = {**os.environ, "VAESTREAM_NVIDIA_PATH": ":".join(map(str, filter(None, folders)))}
    if device is not None:
        variables["CUDA_VISIBLE_DEVICES"] = _visible_name(device)
    return variables


def _visible_name(device: str) -> str:
    if device == "cpu":
        return ""
    if not (gpu := re.fullmatch(r"cuda(?::(\d+))?", device)):
        raise InvalidArgumentError(f"device is {device!r}; use 'cpu', 'cuda' or 'cuda:N'")
    index, visible = int(gpu[1] or 0), os.getenv("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return str(index)
    names = [name.strip() for name in visible.split(",") if name.strip()]
    if index >= len(names):
        raise InvalidArgumentError(
            f"device is {device!r}, and CUDA_VISIBLE_DEVICES={visible} names {len(names)} GPUs"
        )
    return names[index]
