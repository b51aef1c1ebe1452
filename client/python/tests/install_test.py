"""The package as users get it, in an environment of nothing but its dependencies."""

import importlib.metadata
import shutil
import sys
import zipfile

import pytest

from support import ROOT, run

PIP = [sys.executable, "-m", "pip", "--isolated", "--no-cache-dir"]
OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation"]
SCRIPT = """
import importlib.util, sys
import numpy, vaestream

assert vaestream.__file__.startswith(sys.prefix), vaestream.__file__
assert not importlib.util.find_spec("torch")
print(vaestream.decode(sys.argv[1], numpy.zeros((16, 2, 1, 2)), space="raw").shape)
try:
    vaestream.RemoteWanVAE
except ImportError as error:
    print(error.name)
vaestream.Stream(sys.argv[1], (16, 1, 2), space="raw").__enter__()  # It does not hold up the exit.
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "client/python", folder / "client/python")
    for name in ("LICENSE", "__init__.py", "pyproject.toml", "requirements.txt"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        run(*git, *command)
    return folder


def check_install(source, server, folder):
    run(sys.executable, "-m", "venv", "--without-pip", folder / "env")
    (site,) = folder.glob("env/lib/*/site-packages")
    run(*PIP, "install", *OFFLINE, "--target", site, source)
    (installed,) = importlib.metadata.distributions(path=[str(site)])
    needs = [need.split(">")[0] for need in installed.requires if "extra" not in need]
    assert needs == ["grpcio", "numpy", "protobuf"]
    for name in ("google", "grpc", "numpy", "typing_extensions.py"):  # The last is grpcio's.
        (site / name).symlink_to(importlib.metadata.distribution("numpy").locate_file(name))
    output = run(folder / "env/bin/python", "-I", "-c", SCRIPT, server.address, cwd=folder)
    assert output.splitlines() == ["(5, 8, 16, 3)", "torch"]


def test_from_a_git_url(repository, server, tmp_path):
    check_install(f"git+{repository.as_uri()}", server, tmp_path)


def test_from_the_wheel(repository, server, tmp_path):
    run(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, repository)
    (wheel,) = tmp_path.glob("vaestream-*-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    package = ROOT / "client/python"
    sources = (path for path in package.glob("vaestream/**/*.*") if path.suffix != ".pyc")
    assert names == {str(path.relative_to(package)) for path in sources}
    check_install(wheel, server, tmp_path)
