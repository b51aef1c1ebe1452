"""Checks that a host still has the methods that a plug-in replaces.

It reads the host's source, since a host may forbid importing its models while plug-ins load.
"""

import ast
import importlib
from pathlib import Path
from typing import NamedTuple

from .._settings import SERVER
from ..errors import FailedPreconditionError


class Seam(NamedTuple):
    module: str
    owner: str  # A class of that module.
    method: str
    parameters: tuple[str, ...]  # After `self`.

    @property
    def path(self) -> str:
        return f"{self.module}.{self.owner}.{self.method}"


def check(seam: Seam, known_host: str) -> None:
    """`known_host` is the name and version of a release that has the seam."""
    found = _parameters(seam)
    if found == seam.parameters:
        return
    change = "lacks it" if found is None else f"has it with ({', '.join(found)})"
    raise FailedPreconditionError(
        f"vaestream's plug-in replaces {seam.path}({', '.join(seam.parameters)}), and the "
        f"installed version {change}; install {known_host} or a newer vaestream, or unset "
        f"{SERVER} to decode locally"
    )


def _parameters(seam: Seam) -> tuple[str, ...] | None:
    package, *folders, name = seam.module.split(".")
    roots = importlib.import_module(package).__path__
    files = (Path(root, *folders, f"{name}.py") for root in roots)
    file = next(filter(Path.is_file, files), None)
    for owner in ast.parse(file.read_bytes()).body if file else []:
        if isinstance(owner, ast.ClassDef) and owner.name == seam.owner:
            for method in owner.body:
                if isinstance(method, ast.FunctionDef) and method.name == seam.method:
                    arguments = [*method.args.args[1:], *method.args.kwonlyargs]
                    return tuple(argument.arg for argument in arguments)
    return None
