"""The wheels, installed by pip in a new environment that has nothing of the checkout or the build.

The Python that runs this stands for the user's, which brings torch and the client's dependencies.
"""

import http.server
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest

WHEELS = Path("deploy/wheels").absolute()
# Three of the demo's latents, and diffusers' frames of them at every fifth row and column.
LATENTS = np.load("tests/demo/latents.npy")[:, :, :3]
EXPECTED = np.load("tests/demo/frames.npy")[:9]
HIDE = """
while [ "$1" != -- ]; do mount -t tmpfs none "$1"; shift; done
shift
exec "$@"
"""
UNSHARE = ["unshare", "--map-root-user", "--mount", "sh", "-ec", HIDE, "sh"]
HOST_FILES = r"/(ld-linux-x86-64|lib(c|m|dl|rt|pthread|resolv|cuda|nvidia-[a-z-]+))\.so|^/dev/"
needs_cuda = pytest.mark.skipif(not os.getenv("CUDA_ROOT"), reason="the build has no CUDA")


def hiding_command():
    """Covers the checkout, the toolkit and the other environments, if the kernel allows it."""
    others = [path for path in Path(sys.prefix).parent.iterdir() if path.is_dir()]
    others.remove(Path(sys.prefix))
    folders = [os.getenv("CUDA_ROOT"), *others, Path(__file__).resolve().parents[2]]
    command = [*UNSHARE, *filter(None, folders), "--"]
    return command if subprocess.run([*command, "true"], cwd="/").returncode == 0 else []


class User:
    def __init__(self, home):
        self.home, self.hiding = home, hiding_command()

    def run(self, *command, status=0, **variables):
        variables = {
            "PATH": f"{self.home}/env/bin:/usr/bin:/bin",
            "HOME": self.home,
            "CUDA_VISIBLE_DEVICES": "",
            # As in tests/compatibility/pytest.sh.
            "KMP_DUPLICATE_LIB_OK": "TRUE",
            **variables,
        }
        done = subprocess.run(
            [*self.hiding, *command],
            cwd=self.home,
            env=variables,
            capture_output=True,
            text=True,
            timeout=200,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def decode(self, *options, **variables):
        model = ["--model", "demo/model", "--space", "normalized"]
        return self.run("vaestream", "decode", "demo/latents.npy", *model, *options, **variables)


@pytest.fixture(scope="module")
def user():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        user = User(Path(folder))
        shutil.copytree("tests/demo/model", user.home / "demo/model")
        np.save(user.home / "demo/latents.npy", LATENTS)
        shutil.copytree(WHEELS, user.home / "wheels")
        for file in ("client/python/tests/pipelines.py", "tools/reference/wan.py"):
            shutil.copy(file, user.home)
        shutil.copy("tests/deploy/wheel_user.py", user.home)
        user.run(sys.executable, "-m", "venv", "--without-pip", "--system-site-packages", "env")
        pip = ["python", "-m", "pip", "--isolated", "install", "--no-index"]
        user.run(*pip, "--find-links", "wheels", "vaestream[server]")
        yield user


def test_the_servers_wheel_is_small_and_suits_any_python():
    client, server = sorted(WHEELS.iterdir())
    assert re.fullmatch(r"vaestream-[\d.]+-py3-none-any\.whl", client.name)
    assert re.fullmatch(
        r"vaestream_server-[\d.]+-py3-none-manylinux_2_\d+_x86_64\.whl", server.name
    )
    assert server.stat().st_size < 42e6


def test_the_builds_own_program_cannot_run_there(user):
    if not user.hiding:
        pytest.skip("the kernel allows no mount namespace")
    shutil.copy("vaestream", user.home / "built")
    assert "error while loading shared libraries" in user.run("./built", status=127)


def test_the_command_gives_the_demos_frames(user):
    user.decode("-o", "decoded.npy")
    frames = np.load(user.home / "decoded.npy")[:, ::5, ::5]
    np.testing.assert_allclose(frames, (EXPECTED + 1) * 127.5, atol=0.52, rtol=0)


def test_serve_and_accelerate(user):
    user.run("python", "wheel_user.py")
    served, own, accelerated = (
        np.load(user.home / f"{name}.npy") for name in ("served", "own", "accelerated")
    )
    np.testing.assert_allclose(served[:, ::5, ::5], EXPECTED, atol=1e-4, rtol=0)
    assert own.std() > 0.05
    np.testing.assert_allclose(accelerated, own, atol=5e-5, rtol=0)
    mapped = set(re.findall(r"/.*", (user.home / "maps").read_text()))
    ours = {file for file in mapped if file.startswith(f"{user.home}/")}
    assert any("/vaestream_server/lib/libgrpc.so" in file for file in ours)
    assert not [file for file in ours if "libicu" in file]
    assert not [file for file in mapped - ours if not re.search(HOST_FILES, file)]


def test_libraries_leak_neither_out_to_ffmpeg_nor_in_from_the_user(user):
    (theirs := user.home / "theirs").mkdir()
    (theirs / "libturbojpeg.so.0").write_text("Not a library, so loading it fails.")
    (theirs / "ffmpeg").write_text("#!/bin/sh\nenv >ffmpeg.env\nexit 1\n")
    (theirs / "ffmpeg").chmod(0o755)
    path = f"{theirs}:{user.home}/env/bin:/usr/bin:/bin"
    user.decode("-o", "clip.mp4", status=1, PATH=path, LD_LIBRARY_PATH=theirs)
    variables = (user.home / "ffmpeg.env").read_text()
    assert re.findall(r"^LD_.*", variables, re.MULTILINE) == [f"LD_LIBRARY_PATH={theirs}"]


def test_it_reaches_a_hub_that_sets_cookies_without_libpsl(user):
    asked = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            self.send_response(401)
            self.send_header("Set-Cookie", "session=1; Domain=localhost")
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{hub.server_port}"
        output = user.run("vaestream", "inspect", "hf:org/name", status=1, HF_ENDPOINT=endpoint)
        hub.shutdown()
    assert asked[0].startswith("/org/name/resolve/main/")
    assert "HF_TOKEN" in output


def install_library(file, source):
    file.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["gcc", "-shared", "-xc", "-", "-o", file], input=source, text=True, check=True)


def install_nvidia(packages, cudnn, cuda, cudnn_folder, cublas_folder):
    """Libraries that tell only their versions, where a wheel would put the real ones."""
    install_library(
        packages / cudnn_folder / "libcudnn.so.9",
        f"long cudnnGetVersion() {{ return {cudnn}; }}"
        f"long cudnnGetCudartVersion() {{ return {cuda}000; }}",
    )
    install_library(
        packages / cublas_folder / f"libcublas.so.{cuda}",
        f"int cublasGetProperty(int part, int* value) {{ *value = part ? 7 : {cuda}; return 0; }}",
    )


@needs_cuda
@pytest.mark.parametrize(
    ("cuda", "folders"),
    [
        (12, ("nvidia/cudnn/lib", "nvidia/cublas/lib")),
        (13, ("nvidia/cudnn/lib", "nvidia/cu13/lib")),
        (12, ("torch/lib", "torch/lib")),
    ],
)
def test_it_takes_the_cudnn_and_cublas_of_its_python(user, cuda, folders):
    packages = Path(tempfile.mkdtemp(dir=user.home))
    install_nvidia(packages, 91402, cuda, *folders)
    output = user.run("vaestream", "--version", PYTHONPATH=packages)
    assert f"cuDNN 9.14.2\ncuBLAS {cuda}.7.7\n" in output


@needs_cuda
def test_for_an_old_cudnn_it_names_a_mend_that_leaves_pytorch_alone(user):
    old, new = user.home / "old", user.home / "new"
    install_nvidia(old, 91002, 12, "nvidia/cudnn/lib", "nvidia/cublas/lib")
    output = user.run("vaestream", "--version", PYTHONPATH=old)
    assert f"9.10.2 ({old}/nvidia/cudnn/lib/libcudnn.so.9) is older than 9.14.0" in output
    assert "pip install --target FOLDER 'nvidia-cudnn-cu12>=9.14,<10'" in output
    install_nvidia(new, 91900, 12, "nvidia/cudnn/lib", "nvidia/cublas/lib")
    output = user.run("vaestream", "--version", PYTHONPATH=old, VAESTREAM_NVIDIA_PATH=new)
    assert "cuDNN 9.19.0\n" in output
