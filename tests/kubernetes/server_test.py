"""The real server, started with each Deployment's own arguments."""

import base64
import json
import re
import threading
import time
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from manifests import OVERLAYS, find
from pod import BINARY, DEMO, Pod
from processes import get, run, wait_for

PROBES = ("startup", "readiness", "liveness")


@pytest.fixture
def hub():
    """Serves the demo model where the published one would be."""
    handler = partial(SimpleHTTPRequestHandler, directory=DEMO)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def finish(pod, container, **settings):
    command, environment = pod.launch(container, **settings)
    return run(*command, env=environment, check=False)


@pytest.mark.parametrize("overlay", ["gpu", "full"])
def test_a_gpu_pod_serves_only_pinned_weights_with_tls_and_a_token(overlay, tmp_path, secrets, hub):
    pod = Pod(overlay, tmp_path, secrets)
    assert pod.container["resources"]["limits"]["nvidia.com/gpu"] == 1
    [fetch] = pod.spec["initContainers"]
    assert "404" in finish(pod, fetch, WEIGHTS_URL=f"{hub}/absent").stderr
    assert finish(pod, fetch, WEIGHTS_URL=f"{hub}/model").returncode == 0
    assert {f.name for f in pod.volumes["weights"].iterdir()} == {
        f.name for f in (DEMO / "model").iterdir()
    }

    without_a_gpu = finish(pod, pod.container)
    assert (without_a_gpu.returncode, without_a_gpu.stdout) == (1, "")
    assert "fp16 needs a GPU" in without_a_gpu.stderr
    arguments = pod.container["args"]
    arguments[arguments.index("--precision=fp16")] = "--operators=cpu"
    # The machine may be smaller than the pod.
    pod.container["args"] = [one for one in arguments if not one.startswith("--host-memory-mib")]

    unpinned = finish(pod, pod.container)
    assert (unpinned.returncode, unpinned.stdout) == (1, "")
    [digest] = re.findall(r"have the digest (sha256:\w+)", unpinned.stderr)

    with pod.serving(WEIGHTS_DIGEST=digest):
        assert [pod.probe(kind) for kind in PROBES] == ["SERVING"] * 3
        models = (BINARY, "models", "--server", pod.address("grpc"))
        tls = ("--tls-ca", secrets / "vaestream-tls/ca.crt")
        token = ("--token-file", secrets / "vaestream-token/token")
        assert digest in run(*models, *tls, *token).stdout
        assert "needs a token" in run(*models, *tls, check=False).stderr
        assert run(*models, *token, check=False).returncode == 1


def test_a_cpu_pod_decodes_the_demo(tmp_path, secrets):
    pod = Pod("cpu", tmp_path, secrets)
    assert not pod.volumes
    with pod.serving():
        assert [pod.probe(kind) for kind in PROBES] == ["SERVING"] * 3
        run(
            *(BINARY, "decode", DEMO / "latents.npy", "--server", pod.address("grpc")),
            *("--space", "normalized", "-o", tmp_path / "frames.npy"),
        )
    assert b"(49, 192, 320, 3)" in (tmp_path / "frames.npy").read_bytes()[:128]


def mebibytes(quantity):
    return int(quantity[:-2]) * {"Mi": 1, "Gi": 1024}[quantity[-2:]]


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_the_memory_flags_fit_the_pods_limit(overlay):
    [container] = find(overlay, "Deployment")["spec"]["template"]["spec"]["containers"]
    flags = dict(argument.partition("=")[::2] for argument in container["args"])
    needed = 1.25 * int(flags["--host-memory-mib"])
    if flags.get("--operators") == "cpu":
        needed += int(flags["--memory-mib"]) + 256  # For the program.
    else:
        needed += 3072  # An allowance for the program with CUDA's libraries.
    limit = mebibytes(container["resources"]["limits"]["memory"])
    assert 0.9 * limit < needed <= limit


def test_the_gpu_pods_volume_holds_either_wan_vae():
    volumes = find("gpu", "Deployment")["spec"]["template"]["spec"]["volumes"]
    [size] = (volume["emptyDir"]["sizeLimit"] for volume in volumes if volume["name"] == "weights")
    assert mebibytes(size) << 20 > 2.82e9


def seconds_to_drain(spec):
    [container] = spec["containers"]
    [drain] = re.findall(r"--drain-seconds=(\d+)", " ".join(container["args"]))
    return int(drain)


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_the_kubelet_lets_a_drain_finish(overlay):
    deployment = find(overlay, "Deployment")["spec"]
    spec = deployment["template"]["spec"]
    [container] = spec["containers"]
    grace, liveness = spec["terminationGracePeriodSeconds"], container["livenessProbe"]
    sleep = container["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert sleep + seconds_to_drain(spec) + 5 == grace
    assert (liveness["failureThreshold"] - 1) * liveness["periodSeconds"] > grace
    assert deployment["strategy"]["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": 1}


def test_a_stalled_client_cannot_hold_a_pod_past_its_grace_period(tmp_path, secrets):
    pod = Pod("cpu", tmp_path, secrets)
    # More frames than any buffer holds, for a client whose output nobody reads.
    latents, side = 200, 12
    data = base64.b64encode(bytes(latents * 16 * side * side * 4)).decode()
    chunk = {
        "latents": latents,
        "dtype": "DATA_TYPE_FLOAT32",
        "layout": "LAYOUT_TCHW",
        "data": data,
    }
    with (
        pod.serving() as server,
        pod.session(height=side, width=side, format="PIXEL_FORMAT_FLOAT32") as client,
    ):
        print(json.dumps({"chunk": chunk}), file=client.stdin, flush=True)
        metrics = f"http://{pod.address('metrics')}/metrics"
        wait_for(lambda: re.search(r"frames_total\S+ [1-9]", get(metrics)), server, client)
        left = pod.spec["terminationGracePeriodSeconds"]
        left -= pod.container["lifecycle"]["preStop"]["sleep"]["seconds"]
        start = time.monotonic()
        server.terminate()
        (kubelet := threading.Timer(left, server.kill)).start()
        wait_for(lambda: pod.probe("readiness") == "NOT_SERVING", server)
        assert pod.probe("liveness") == "NOT_SERVING"
        status = server.wait()
        kubelet.cancel()
        assert status == 0
        assert time.monotonic() - start >= seconds_to_drain(pod.spec)
