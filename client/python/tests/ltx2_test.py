"""Narrow LTX-2 decoders on real servers, against diffusers and against an unbroken run."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import diffusers
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import ltx2
import ltx2_models
import support
import vaestream
from vaestream.dropins.comfyui import VaestreamDecode

SEED = 2**64 - 3
LATENTS = np.random.default_rng(0).standard_normal((128, 20, 3, 4), np.float32)
DIFFUSION = "ltx2.5-diffusion"
# diffusers' own diffusion decoder is 1.2e-5 from itself in float64.
ERRORS = {"ltx2.0": 6e-6, "ltx2.5": 6e-6, DIFFUSION: 6e-5}


def decode(address, latents=LATENTS, **options):
    return vaestream.decode(address, latents, **{"space": "normalized", "seed": SEED} | options)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ltx2")
    for name, config in ltx2_models.CONFIGS.items():
        ltx2.write_seeded(folder / name, config)
    return folder


@pytest.fixture(scope="module")
def every(models):
    """One server of all three, and of the Wan demo."""
    options = [
        word for name in ltx2_models.CONFIGS for word in ("--model", f"{name}={models / name}")
    ]
    with support.serve(*options, model=f"wan={support.DEMO / 'model'}") as server:
        yield server.address


@pytest.fixture(scope="module", params=["ltx2.5", DIFFUSION])
def served(request, models, every):
    name = request.param
    whole = decode(every, model=name)
    return SimpleNamespace(name=name, folder=models / name, address=every, whole=whole)


@pytest.fixture
def command(served, tmp_path):
    """`vaestream decode` of a file, to its frames and its messages."""

    def run(file, *flags, status=0):
        where = ["--server", served.address, "--name", served.name, "--seed", str(SEED)]
        line = [support.BINARY, "decode", file, "-o", tmp_path / "out.npy", *where, *flags]
        done = subprocess.run(line, capture_output=True, text=True, timeout=120, check=False)
        assert done.returncode == status, done.stderr
        return done.stderr if status else np.load(tmp_path / "out.npy")

    return run


def test_the_references_noise_begins_as_the_recipe_says():
    first = ltx2.noise(3, 1, 1, 2).movedim(1, -1).flatten()[:4]
    np.testing.assert_allclose(first, [2.084798, -0.843401, -0.397899, -1.089368], atol=1e-6)


@pytest.mark.parametrize("name", ltx2_models.CONFIGS)
def test_a_clip_longer_than_the_lookahead_matches_diffusers(models, every, name):
    model = vaestream.Replicas(every).model(name)
    assert model.architecture == name
    reference = ltx2.Reference(models / name)
    # diffusers' diffusion decoder refuses fewer than three.
    for count in (model.lookahead_latents + 3, *([3] if name == DIFFUSION else [1, 2])):
        frames = decode(every, LATENTS[:, :count], model=name, format="float32")
        assert len(frames) == 8 * count - 7
        expected = reference.decode(LATENTS[None, :, :count], SEED)
        np.testing.assert_allclose(frames, expected, atol=ERRORS[name], rtol=0)


def test_one_and_two_latents_begin_the_clip_that_repeats_the_last(every):
    """Lightricks' code lengthens a clip so, and then crops it."""
    for count in (1, 2):
        lengthened = LATENTS[:, np.minimum(range(3), count - 1)]
        frames = decode(every, LATENTS[:, :count], model=DIFFUSION)
        np.testing.assert_array_equal(
            frames, decode(every, lengthened, model=DIFFUSION)[: 8 * count - 7]
        )


def test_only_the_diffusion_decoder_reads_the_seed(served):
    two = [decode(served.address, LATENTS[:, :1], model=served.name, seed=seed) for seed in (0, 1)]
    assert np.array_equal(*two) == (served.name != DIFFUSION)


def test_a_frame_smaller_than_a_window_is_refused(every):
    with pytest.raises(vaestream.InvalidArgumentError, match="3"):
        decode(every, LATENTS[:, :, :2], model=DIFFUSION)


def test_chunks_beside_a_wan_session_keep_their_bytes(served):
    def in_chunks(stream):
        for chunk in np.split(LATENTS, [1, 2, 7, 9], axis=1):
            stream.send(chunk)
            yield 0

    wan = {"latents": support.seeded(30), "model": "wan"}
    with ThreadPoolExecutor() as pool:
        beside = pool.submit(decode, served.address, **wan)
        frames = support.blocking(
            served.address, in_chunks, shape=(128, 3, 4), model=served.name, seed=SEED
        )
    support.assert_clips(frames, served.whole)
    np.testing.assert_array_equal(beside.result(), decode(served.address, **wan))


def test_seeking_and_parts_keep_their_bytes(served, command, tmp_path):
    np.save(file := tmp_path / "in.npy", LATENTS[None])
    np.testing.assert_array_equal(command(file, "--space=normalized", "--parallel=2"), served.whole)
    tail = command(file, "--space=normalized", "--from-latent=19")
    np.testing.assert_array_equal(tail, served.whole[-8:])


def test_parking_and_a_kill_in_mid_flush_keep_their_bytes(served):
    flags = ("--park-seconds", "0.05")
    with (
        support.serve(*flags, model=served.folder) as first,
        support.serve(*flags, model=served.folder) as second,
    ):
        servers = {server.address: server for server in (first, second)}
        options = {"shape": (128, 3, 4), "seed": SEED, "buffer_bytes": 1}
        with support.open_stream(list(servers), **options) as stream:
            stream.send(LATENTS)
            frames = list(stream.frames())
            assert len(frames) < len(served.whole) - 16
            time.sleep(0.3)
            stream.end()
            rest = iter(stream)
            frames.append(next(rest))
            killed = stream.address
            servers[killed].process.kill()
            frames += rest
            assert stream.address != killed
    support.assert_clips(frames, served.whole)


def test_memory_does_not_grow_with_the_clip(served):
    def peak_after(server, count):
        with support.open_stream(server.address, shape=(128, 3, 4)) as stream:
            for first in range(0, count, 4):
                stream.send(LATENTS[:, first % 20 :][:, :4])
                list(stream.frames())
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0])

    with support.serve(model=served.folder) as server:
        assert peak_after(server, 20) + 4096 > peak_after(server, 80)


def test_files_are_read_as_they_are_saved(served, command, tmp_path):
    clip = torch.from_numpy(LATENTS[None, :, :3].copy())
    expected = decode(served.address, clip[0], model=served.name)
    save_file(
        {"latent_tensor": clip, "latent_format_version_0": torch.empty(0)}, tmp_path / "a.latent"
    )
    np.testing.assert_array_equal(command(tmp_path / "a.latent"), expected)
    torch.save(diffusers.LTX2Pipeline._pack_latents(clip).contiguous(), packed := tmp_path / "a.pt")
    np.testing.assert_array_equal(command(packed, "--space=normalized", "--size=128x96"), expected)
    assert "--size" in command(packed, "--space=normalized", status=1)
    assert "do not make" in command(packed, "--space=normalized", "--size=160x96", status=1)
    assert "17 of 128x96" in support.run(support.BINARY, "inspect", packed, "--size=128x96")


def test_the_model_settles_which_of_128_and_16_is_the_channels(served, command, tmp_path):
    np.save(file := tmp_path / "in.npy", LATENTS[None, :, :16])
    assert len(command(file, "--space=normalized", "--from-latent=15")) == 8
    flags = ["--server", served.address, "--name=wan", "--space=raw", "--from-latent=127"]
    support.run(support.BINARY, "decode", file, "-o", tmp_path / "wan.npy", *flags)
    as_wan = decode(served.address, LATENTS[:, :16], model="wan", layout="tchw", space="raw")
    np.testing.assert_array_equal(np.load(tmp_path / "wan.npy"), as_wan[-4:])


def test_bench_times_whole_clips(models):
    flags = ["--operators=cpu", "--size=64x64", "--clip=3", "--seconds=0", "--json"]
    report = json.loads(support.run(support.BINARY, "bench", "--model", models / "ltx2.5", *flags))
    assert (report["clip_latents"], report["timed_clips"]) == (3, 1)
    assert min(report["ms_per_clip"], report["grpc_ms_per_clip"]) > 0


def test_the_comfyui_node_takes_its_normalized_latents(served):
    clip = torch.from_numpy(LATENTS[None, :, :3])
    (images,) = VaestreamDecode().decode({"samples": clip}, served.address, served.name)
    expected = ltx2.Reference(served.folder).decode(clip.numpy())
    np.testing.assert_allclose(images, expected / 2 + 0.5, atol=ERRORS[served.name], rtol=0)


def comfyui_vae(served, **kept):
    weights = ltx2_models.single_file_weights(served.folder)
    return Mock(device="cpu", get_sd=lambda: weights, first_stage_model=SimpleNamespace(**kept))


def test_the_comfyui_node_needs_no_server_if_the_vae_keeps_its_config(served):
    clip = torch.from_numpy(LATENTS[None, :, :3])
    vae = comfyui_vae(served, config=ltx2_models.SINGLE_FILE_CONFIGS[served.name])
    (images,) = VaestreamDecode().decode({"samples": clip}, "", "", vae=vae)
    expected = ltx2.Reference(served.folder).decode(clip.numpy())
    np.testing.assert_allclose(images, expected / 2 + 0.5, atol=ERRORS[served.name], rtol=0)
    with pytest.raises(vaestream.FailedPreconditionError, match=r"update it.*vaestream serve"):
        VaestreamDecode().decode({"samples": clip}, "", "", vae=comfyui_vae(served))


def local_vae(folder):
    vae = ltx2.build(json.loads((folder / "config.json").read_text()))
    vae.load_state_dict(load_file(folder / ltx2.WEIGHTS), strict=False)
    return vae.eval()


def test_a_real_pipeline_gives_its_own_frames(models, every, caplog):
    local = local_vae(models / "ltx2.5")
    pipe = ltx2_models.tiny_pipeline(local)
    expected = pipe(**ltx2_models.settings(), output_type="np").frames
    remote = vaestream.RemoteVAE(every, local, model="ltx2.5")
    for pipe.vae in (remote, vaestream.RemoteVAE(every, model="ltx2.5")):
        assert isinstance(pipe.vae, vaestream.RemoteVAE)
        frames = pipe(**ltx2_models.settings(), output_type="np").frames
        np.testing.assert_allclose(frames, expected, atol=ERRORS["ltx2.5"], rtol=0)
    assert not [record for record in caplog.records if record.name == "vaestream"]
    assert not any(name.startswith("decoder.") for name in remote.state_dict())
    pipe.vae = vaestream.accelerate(local)
    frames = pipe(**ltx2_models.settings(), output_type="np").frames
    np.testing.assert_allclose(frames, expected, atol=ERRORS["ltx2.5"], rtol=0)
    picture = torch.rand(1, 3, 1, 64, 64)
    assert torch.equal(*(vae.encode(picture).latent_dist.mean for vae in (remote, local)))
    vaestream.RemoteVAE(every, local, model="ltx2.0")
    assert "other weights" in caplog.text
    for vae, model in ((local, "wan"), (diffusers.AutoencoderKLWan(base_dim=2), "ltx2.5")):
        with pytest.raises(vaestream.InvalidArgumentError, match="latent channels"):
            vaestream.RemoteVAE(every, vae, model=model)


def test_the_diffusion_pipeline_draws_each_clips_seed_from_its_generator(models, every):
    reference = ltx2.Reference(models / DIFFUSION)
    remote = vaestream.RemoteVAE(every, reference.vae, model=DIFFUSION)
    pipe = diffusers.LTX2VideoDiffusionDecodePipeline(
        remote, diffusers.FlowMatchEulerDiscreteScheduler()
    )
    clip = LATENTS[None, :, :3]
    batch = torch.from_numpy(clip).expand(2, -1, -1, -1, -1)
    frames = pipe(batch, torch.Generator().manual_seed(1), output_type="np").frames
    generator = torch.Generator().manual_seed(1)
    for actual in frames:
        expected = reference.decode(clip, int(torch.randint(2**63 - 1, (), generator=generator)))
        np.testing.assert_allclose(actual, expected / 2 + 0.5, atol=ERRORS[DIFFUSION], rtol=0)
    with pytest.raises(vaestream.InvalidArgumentError, match="one step"):
        remote.decode(batch, num_inference_steps=2)
