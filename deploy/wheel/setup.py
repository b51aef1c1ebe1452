"""Puts the program and its libraries into the wheel, and tags it with the glibc that they need.

VAESTREAM_PROGRAM names a program that is already built. Without it, tools/bazel builds one.
"""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

ROOT = Path(__file__).absolute().parents[2]


def run(*command: str | Path) -> None:
    # pip isolates this build through PYTHONPATH, which would break the pip of a conda environment.
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(command, cwd=ROOT, env=variables, check=True)


def build_into(package: Path) -> None:
    """pip's checkout is temporary, so this leaves neither a Bazel server nor its outputs behind."""
    with tempfile.TemporaryDirectory() as scratch:
        bazel = (ROOT / "tools/bazel", "--batch", f"--output_base={scratch}/base")
        run(*bazel, "build", f"--symlink_prefix={scratch}/", "//:vaestream")
        run(ROOT / "deploy/copy_programs", package, f"{scratch}/bin/vaestream")


class BuildWithProgram(build_py):
    def run(self) -> None:
        package = Path(self.build_lib, "vaestream_server").absolute()
        shutil.rmtree(package, ignore_errors=True)  # An earlier build's libraries.
        super().run()
        if program := os.getenv("VAESTREAM_PROGRAM"):
            run(ROOT / "deploy/copy_programs", package, program)
        else:
            build_into(package)
        (package / "vaestream").unlink()  # A wheel has no links, and would hold the program twice.
        shutil.copyfile(ROOT / "LICENSE", package / "LICENSE")


class PlatformDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        package = Path(self.get_finalized_command("build_py").build_lib, "vaestream_server")
        files = [*package.glob("bin/*"), *package.glob("lib/*")]
        if not files:  # pip asks for the metadata before it builds.
            return "py3", "none", "linux_x86_64"
        needs = subprocess.check_output(["objdump", "--private-headers", *files], text=True)
        glibc = max(map(int, re.findall(r"GLIBC_2\.(\d+)", needs)))
        return "py3", "none", f"manylinux_2_{glibc}_x86_64"


setup(
    distclass=PlatformDistribution,
    cmdclass={"build_py": BuildWithProgram, "bdist_wheel": WheelForAnyPython},
)
