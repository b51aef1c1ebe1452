"""Several files, folders and batches in one run."""

import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from program import BINARY, ON_THE_CPU, assert_rounded, names_in, noise
from server import Server

TO_NPY = "--space normalized --format npy -o out"
NO_MODEL = ("--model", "absent.safetensors")


def save(path, latents):
    """In a form that the extension suggests."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    tensor = torch.from_numpy(latents)
    if path.suffix == ".npy":
        np.save(path, latents)
    elif path.suffix == ".safetensors":
        save_file({"latents": tensor[0], "embeddings": torch.ones(7, 32)}, path)
    else:
        torch.save({"samples": tensor.transpose(1, 2), "prompt": "a kite"}, path)


def save_many(count, latents=1):
    for i in range(count):
        save(f"in/{i:02}.npy", noise(i, latents))


def failures(stderr):
    return re.findall(r"^Failed: (.*?): ", stderr, re.MULTILINE)


def test_a_folder_with_bad_files_and_a_second_run(decode, reference):
    clips = {}
    for i in range(200):
        name = f"{'deep/er/' if i % 7 == 0 else ''}{i:03}"
        clips[name] = noise(i, 1 + i % 5 // 4, 1 + i % 2, 1 + i % 3)
        save(f"in/{name}{('.npy', '.pt', '.safetensors', '.pth')[i % 4]}", clips[name])
    bad = ["in/001.pt", "in/100.npy", "in/deep/er/196.npy"]
    Path(bad[0]).write_bytes(Path(bad[0]).read_bytes()[:-40])
    np.save(bad[1], noise(0) * np.float32([1, np.nan])[:, None, None])
    np.save(bad[2], noise(0)[:, :4])
    Path("in/notes.txt").write_text("a caption")
    Path("in/._002.safetensors").write_text("what macOS leaves")

    stderr = decode(f"in {TO_NPY}", status=1)
    assert failures(stderr) == bad
    for words in ("Wrote 197 outputs", "3 of 200 clips failed", "in/notes.txt", " of 200 clips"):
        assert words in stderr
    good = clips.keys() - {"001", "100", "deep/er/196"}
    assert names_in("out") == {f"{name}.npy" for name in good}
    for name in good:
        assert_rounded(np.load(f"out/{name}.npy"), reference.decode(clips[name]))

    Path("out/002.npy").unlink()
    save(bad[0], clips["001"])
    before = {path: path.stat().st_ino for path in Path("out").rglob("*.npy")}
    stderr = decode(f"in {TO_NPY} --skip-existing", status=1)
    assert "Wrote 2 outputs to out; skipped 196" in stderr
    assert failures(stderr) == bad[1:]
    assert all(path.stat().st_ino == inode for path, inode in before.items())
    assert_rounded(np.load("out/001.npy"), reference.decode(clips["001"]))


def test_no_model_is_loaded_when_nothing_can_be_done(decode):
    save_many(2)
    assert "--space raw" in decode("in -o out", status=1, on=NO_MODEL)
    decode(f"in {TO_NPY}", on=ON_THE_CPU)
    assert "skipped 2" in decode(f"in {TO_NPY} --skip-existing", on=NO_MODEL)


def test_every_item_of_a_batch(decode, reference):
    batch = noise(0, latents=1, batch=11)
    save("batch.pt", batch)
    save("single.npy", batch[:1])
    assert "--all-items" in decode("batch.pt --space normalized -o out.npy", status=1)
    line = "batch.pt single.npy --all-items --space normalized --format png -o out"
    decode(line)
    assert names_in("out") == {"single.png"} | {f"batch.{i:02}.png" for i in range(11)}
    for i, item in enumerate(batch):
        assert_rounded(
            np.array(Image.open(f"out/batch.{i:02}.png")), reference.decode(item[None])[0]
        )
    Path("out/batch.03.png").rename("out/batch.png")  # As --item 3 would have named it.
    assert "Wrote 1 output to out; skipped 11" in decode(f"{line} --skip-existing")


@pytest.mark.parametrize(
    ("flags", "outputs"),
    [
        ("", {"00.mp4"}),
        ("--format mov", {"00.mov"}),
        ("--format y4m --parallel 2", {"00.y4m"}),
        ("--format png --frame 3", {"00.png"}),
        ("--format png --bits 16", {f"00/frame_{i:05}.png" for i in range(5)}),
        ("--jpeg", {f"00/frame_{i:05}.jpg" for i in range(5)}),
    ],
)
def test_each_format(decode, flags, outputs):
    save_many(1, latents=2)
    decode(f"in --space raw {flags} -o out")
    assert names_in("out") == outputs
    assert "skipped 1" in decode(f"in --space raw {flags} -o out --skip-existing")


@pytest.mark.parametrize(
    ("arguments", "outputs", "warns"),
    [
        ("a", {"a/x.npy": "x.npy", "a/x.pt": "x.pt", "a/y.z.pt": "y.z"}, True),
        ("a/x.pt b/x.pt", {"a/x.pt": "a/x", "b/x.pt": "b/x"}, True),
        ("a/ b", {"a/x.npy": "a/x.npy", "a/x.pt": "a/x.pt", "b/x.pt": "b/x"}, True),
        ("a/x.pt ./a/x.pt b/y.pt", {"a/x.pt": "x", "b/y.pt": "y"}, False),
    ],
)
def test_no_two_inputs_share_a_name(decode, reference, arguments, outputs, warns):
    clips = {path: noise(seed, latents=1) for seed, path in enumerate(outputs)}
    for path, latents in clips.items():
        save(path, latents)
    assert ("would share" in decode(f"{arguments} {TO_NPY}")) == warns
    assert len(names_in("out")) == len(outputs)
    for path, name in outputs.items():
        assert_rounded(np.load(f"out/{name}.npy"), reference.decode(clips[path]))


def test_names_that_cannot_be_told_apart(decode):
    save("in/x.pt", noise(0, batch=2))
    save("in/x.1.pt", noise(1))
    assert failures(decode(f"in --all-items {TO_NPY}", status=1)) == ["in/x.pt, item 1"]
    assert names_in("out") == {"x.0.npy", "x.1.npy"}
    save("in/x/y.pt", noise(2))
    assert "among the pictures of in/x.pt" in decode("in --format png -o out", status=1)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("in -o out.mp4", "name a folder"),
        ("in -o -", "name a folder"),
        ("in --format npy -o in/out", "taken for latents"),
        ("in/00.npy --format npy -o in", "would replace the input in/00.npy"),
        ("in --format mov --crf 3 -o out", "--crf is for a .mp4"),
        ("in --format png --jpeg -o out", "leave one out"),
        ("empty -o out", "no file in empty"),
        ("in --name other -o out", 'no model "other"; the server has "model"'),
    ],
)
def test_a_mistake_of_the_whole_run_is_reported_once(decode, line, words):
    save_many(2)
    Path("empty").mkdir()
    assert decode(f"{line} --space raw", status=1).count(words) == 1
    assert names_in(".") == {"in/00.npy", "in/01.npy"}


def test_clips_wait_for_a_full_server_and_one_that_never_fits_fails(decode):
    save_many(8)
    save("in/large.npy", noise(0, 1, 9, 9))
    with Server(BINARY, [*ON_THE_CPU, "--max-sessions", 1, "--max-frame", "64x64"]) as small:
        stderr = decode(f"in {TO_NPY} --jobs 4", status=1, on=("--server", small.address))
    assert failures(stderr) == ["in/large.npy"]
    assert len(names_in("out")) == 8


@pytest.mark.parametrize("victim", ["client", "server"])
def test_a_run_that_is_cut_short_can_be_continued(decode, reference, victim):
    save_many(1, latents=3)
    for i in range(1, 40):
        shutil.copy("in/00.npy", f"in/{i:02}.npy")
    with Server(BINARY, ON_THE_CPU) as doomed:
        line = f"decode in {TO_NPY} --resume-seconds 0 --server {doomed.address}"
        client = subprocess.Popen([BINARY, *line.split()], stderr=subprocess.PIPE, text=True)
        while client.poll() is None and not list(Path().glob("out/*.npy")):
            time.sleep(0.005)
        client.send_signal(signal.SIGINT) if victim == "client" else doomed.process.kill()
        stderr = client.communicate(timeout=60)[1]
    assert client.returncode == 1
    assert "a run with --skip-existing will do" in stderr
    assert len(failures(stderr)) <= (0 if victim == "client" else 3)
    frames = reference.decode(noise(0, 3))
    for name in names_in("out"):
        assert_rounded(np.load(f"out/{name}"), frames)
    done = len(names_in("out"))
    assert f"Wrote {40 - done} outputs" in decode(f"in {TO_NPY} --skip-existing")
