"""Outputs of more than 8 bits, and stills, read back by ffmpeg, Pillow and NumPy."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from program import DEMO, assert_rounded, names_in

CLIP = "clip.npy --space normalized"
# Y', Cb and Cr from R'G'B', as ITU-R BT.709 gives them.
BT709 = np.array([[0.2126, 0.7152, 0.0722], [-0.2126, -0.7152, 0.9278], [0.7874, -0.7152, -0.0722]])
BT709 /= [[1], [1.8556], [1.5748]]


@pytest.fixture(scope="module")
def clip(reference):
    latents = np.load(DEMO / "latents.npy")[:, :, :3, 4:10, 6:14].astype(np.float32)
    return latents, reference.decode(latents)


@pytest.fixture
def frames(clip):
    np.save("clip.npy", clip[0])
    return clip[1]


def output_of(line):
    return subprocess.run(line.split(), capture_output=True, check=True).stdout


def read_back(path, pixel_format):
    raw = output_of(f"ffmpeg -v error -i {path} -f rawvideo -pix_fmt {pixel_format} -")
    return np.frombuffer(raw, "<u2" if pixel_format.endswith("le") else np.uint8)


def probe(path, entries):
    return output_of(f"ffprobe -v error -of csv=p=0 -show_entries stream={entries} {path}").strip()


def psnr(ours, theirs, peak):
    """Of the worst frame."""
    errors = ((ours - theirs) ** 2).reshape(len(ours), -1).mean(1)
    return 10 * np.log10(peak**2 / errors.max())


@pytest.mark.parametrize(("bits", "dtype", "bound"), [(32, "<f4", 1e-5), (16, "<f2", 2.5e-4)])
def test_a_float_npy(decode, frames, bits, dtype, bound):
    decode(f"{CLIP} --bits {bits} -o out.npy")
    ours = np.load("out.npy")
    assert (ours.dtype, ours.shape) == (dtype, frames.shape)
    assert np.abs(ours - frames).max() < bound
    assert len(np.unique(ours)) > 4096


def test_pngs_of_16_bits(decode, frames):
    decode(f"{CLIP} --bits 16 --parallel 2 -o out/")
    ours = read_back("out/frame_%05d.png", "rgb48le").reshape(frames.shape)
    assert np.abs(ours - (frames / 2 + 0.5) * 65535).max() < 0.8
    assert len(np.unique(ours)) > 16384
    # Tagged as the 8-bit ones are, and not as linear light.
    assert Image.open("out/frame_00000.png").info == {"srgb": 0}


@pytest.mark.parametrize(
    ("flag", "profile", "pixel_format", "luma_db", "chroma_db"),
    [("", "HQ", "yuv422p10le", 52.5, 47.5), ("--prores 4444", "4444", "yuv444p12le", 55.5, 57.5)],
)
def test_prores(decode, frames, flag, profile, pixel_format, luma_db, chroma_db):
    decode(f"{CLIP} {flag} --fps 24 -o out.mov")
    entries = "codec_name,profile,pix_fmt,color_range,color_space,color_transfer,color_primaries"
    tags = probe("out.mov", entries + ",r_frame_rate").decode()
    assert tags == f"prores,{profile},{pixel_format},tv,bt709,bt709,bt709,24/1"

    count, height, width, _ = frames.shape
    # In levels of 10 bits. ffmpeg decodes all 4444 to 12.
    planes = read_back("out.mov", pixel_format).reshape(count, -1) / (1 if profile == "HQ" else 4)
    luma = planes[:, : height * width].reshape(count, height, width)
    chroma = planes[:, height * width :].reshape(count, 2, height, -1).transpose(0, 2, 3, 1)
    exact = (frames / 2 + 0.5) @ BT709.T * [876, 896, 896] + [64, 512, 512]
    exact_chroma = exact[:, :, :: width // chroma.shape[2], 1:]
    assert psnr(luma, exact[..., 0], 876) > luma_db
    assert psnr(chroma, exact_chroma, 896) > chroma_db
    assert abs((luma - exact[..., 0]).mean()) < 0.1
    assert len(np.unique(luma.round())) > 700


def test_crf_sets_an_mp4s_quality(decode, frames):
    decode(f"{CLIP} -o exact.y4m")
    exact = read_back("exact.y4m", "yuv420p").reshape(len(frames), -1).astype(float)
    errors = []
    for flag in ("--crf 0", "--crf 8", "", "--crf 35"):
        decode(f"{CLIP} {flag} -o out.mp4")
        errors.append(np.abs(read_back("out.mp4", "yuv420p") - exact.ravel()).mean())
    assert 0 == errors[0] < errors[1] < errors[2] < errors[3]


def test_a_still(decode, clip, frames):
    np.save("image.npy", clip[0][:, :, :1])
    assert "1 frame of 64x48" in decode("image.npy --space normalized -o image.png")
    assert_rounded(np.array(Image.open("image.png")), frames[0])
    for flags, frame in (
        ("--frame 0", 0),
        ("--frame 4", 4),
        ("--frame 5", 5),
        ("--frame 8", 8),
        ("--from-latent 1 --frame 4", 5),
    ):
        assert "1 frame of" in decode(f"{CLIP} {flags} -o still.png")
        assert_rounded(np.array(Image.open("still.png")), frames[frame])
    decode(f"{CLIP} --frame 2 --bits 16 -o deep.png")
    assert (
        np.abs(read_back("deep.png", "rgb48le") - (frames[2].ravel() / 2 + 0.5) * 65535).max() < 0.8
    )


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-o out.png", "choose it with --frame"),
        ("--frame 9 -o out.png", "from 0 to 8"),
        ("--frame 1 -o out/", "--frame is for a .png"),
        ("--bits 32 -o out/", "a PNG has 8 or 16"),
        ("--bits 16 -o out.mov", "10 bits"),
        ("--bits 16 --jpeg -o out/", "leave out --bits"),
        ("--crf 10 -o out.mov", "--crf is for a .mp4"),
        ("--prores hq -o out.mp4", "--prores is for a .mov"),
    ],
)
@pytest.mark.usefixtures("frames")
def test_no_flag_is_ignored(decode, flags, words):
    assert words in decode(f"{CLIP} {flags}", status=1)
    assert names_in(".") == {"clip.npy"}
    assert not Path("out").exists()
