import pytest

pytest.register_assert_rewrite("support")
import support  # noqa: E402


@pytest.fixture(scope="session")
def server():
    with support.serve() as running:
        yield running


@pytest.fixture(params=[support.blocking, support.asynchronous])
def client(request):
    return request.param


@pytest.fixture(scope="session")
def secrets(tmp_path_factory):
    """A folder with a token, and a certificate for localhost that signs itself."""
    folder = tmp_path_factory.mktemp("secrets")
    (folder / "token").write_text("secret\n")
    support.run(
        *(support.PROGRAMS / "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes"),
        *("-subj", "/CN=vaestream", "-keyout", folder / "key.pem", "-out", folder / "ca.pem"),
        *("-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"),
    )
    return folder


@pytest.fixture(scope="session")
def tls_options(secrets):
    pem = ["--tls-cert", secrets / "ca.pem", "--tls-key", secrets / "key.pem"]
    return [*pem, "--token-file", secrets / "token"]


@pytest.fixture(scope="session")
def secure_server(tls_options):
    with support.serve(*tls_options) as running:
        yield running


@pytest.fixture(scope="session")
def reference():
    import wan  # It needs torch, which most tests do without.

    return wan.Reference(support.DEMO / "model")


@pytest.fixture(scope="session")
def clips(reference):
    """Normalized [2, C, T, H, W] that bfloat16 holds exactly, and their [2, T, H, W, 3]."""
    import torch

    latents = torch.stack([torch.from_numpy(support.seeded(6, seed=seed)) for seed in (1, 2)])
    latents = latents.bfloat16().float()
    frames = [torch.from_numpy(reference.decode(z[None].numpy())) for z in latents]
    return latents, torch.stack(frames)
