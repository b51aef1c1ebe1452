"""Writes this folder's files with the formats' own libraries: numpy, safetensors and torch."""

import argparse
import io
import os
import zipfile
from collections import OrderedDict, defaultdict, deque
from datetime import date
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file

HERE = Path(__file__).parent

# [B,C,T,H,W]. Each value is its row-major index, which every float type holds exactly.
clip = np.arange(120, dtype=np.float32).reshape(1, 2, 3, 4, 5)

np.save(HERE / "fp16.npy", clip.astype(np.float16))
np.save(HERE / "fp32.npy", clip)
np.save(HERE / "fp64.npy", clip.astype(np.float64))
np.save(HERE / "column_major.npy", np.asfortranarray(clip))
np.save(HERE / "btchw.npy", np.ascontiguousarray(clip.swapaxes(1, 2)))
np.save(HERE / "tchw_column_major.npy", np.asfortranarray(clip[0].swapaxes(0, 1), np.float64))
np.save(HERE / "big_endian.npy", clip.astype(">f4"))
np.save(HERE / "uint8.npy", np.arange(36, dtype=np.uint8).reshape(2, 2, 3, 3))
np.save(HERE / "scalar.npy", np.float32(7))
for version in (2, 3):
    with (HERE / f"version{version}.npy").open("wb") as file:
        np.lib.format.write_array(file, clip, version=(version, 0))

tensor = torch.from_numpy(clip)
save_file(
    {
        "fp16": tensor.half(),
        "bf16": tensor.bfloat16(),
        "fp32": tensor,
        "fp64": tensor.double(),
        "int64": tensor.long(),
    },
    HERE / "every_type.safetensors",
    metadata={"format": "pt"},
)
# As ComfyUI saves latents: safetensors under another extension, with an empty marker.
save_file(
    {"latent_tensor": tensor.bfloat16(), "latent_format_version_0": torch.tensor([])},
    HERE / "comfy.latent",
)

# Every bit pattern of each 8-bit float, beside its value as torch widens it.
patterns = {}
for kind in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz"):
    patterns[kind] = torch.arange(256, dtype=torch.uint8).view(getattr(torch, f"float8_{kind}"))
    patterns[f"{kind}.widened"] = patterns[kind].bfloat16()
torch.save(patterns, HERE / "fp8.pt")
save_file(patterns, HERE / "fp8.safetensors")

torch.save(tensor.bfloat16(), HERE / "bare.pt")

half = tensor.half()
padded = torch.full((1, 2, 5, 4, 7), -1.0, dtype=torch.half)
padded[:, :, 1:4, :, 2:] = half
tagged = half.clone()
tagged.note = "has an attribute"
# Each float tensor here but "expanded" equals the clip.
nested = {
    "samples": half,
    "types": (tensor.bfloat16(), tensor, tensor.double(), tensor.byte()),
    "state_dict": OrderedDict({"decoder.x": torch.nn.Parameter(half)}),
    "views": {
        "channels_last": half.contiguous(memory_format=torch.channels_last_3d),
        "reversed": half.permute(4, 3, 2, 1, 0).contiguous().permute(4, 3, 2, 1, 0),
        "cropped": padded[:, :, 1:4, :, 2:],
        "offset": torch.cat([-half, half])[1:],
    },
    7: [[tagged]],
    "expanded": half[0, 0, 0, :2, :1].expand(2, 3),
    "empty": torch.zeros(0, 3),
    "other": [None, True, -(2**40), 2**70, 0.5, "é", b"\xff", {1}, half.shape, half.dtype],
    "device": half.device,
}
torch.save(nested, HERE / "nested.pt")
torch.save(nested, HERE / "protocol5.pt", pickle_protocol=5)
torch.save(nested, HERE / "legacy.pt", _use_new_zipfile_serialization=False)


class Command:
    """What torch.load would run, were it not for weights_only."""

    def __reduce__(self) -> tuple[object, ...]:
        return os.system, ("echo ran",)


torch.save({"samples": half, "hook": Command()}, HERE / "code.pt")
torch.save(torch.zeros(1).expand(2**20, 2**20), HERE / "vast.pt")
torch.save(torch._neg_view(half), HERE / "negated.pt")
np.savez(HERE / "arrays.npz", clip.astype(np.float16))
np.savez_compressed(
    HERE / "compressed.npz",
    latents=clip,
    big_endian=clip.astype(">f4"),
    size=np.array([40, 32]),
    objects=np.array([{"prompt": "a kite"}]),
)

# What trainers keep beside their tensors.
foreign = {
    "samples": half,
    "pictures": [Image.new("RGB", (2, 2))],
    "numpy": [np.float32(1), np.arange(3), np.random.default_rng(0)],
    "arguments": argparse.Namespace(output=Path("runs"), day=date(2000, 1, 1), vast=2**4000),
    "defaults": defaultdict(list, x=half),
    "deque": deque([half]),
    "bound": Path("runs").joinpath,
    "long": torch.Size(range(20)),
    "hook": Command(),
}
torch.save(foreign, HERE / "foreign.pt")
torch.save(foreign, HERE / "foreign_protocol5.pt", pickle_protocol=5)
torch.save(torch.nn.Linear(1, 1), HERE / "module.pt")

# As an archiver repacks the file, and as a big-endian machine writes it.
saved = io.BytesIO()
torch.save(tensor, saved)
with (
    zipfile.ZipFile(saved) as source,
    zipfile.ZipFile(HERE / "repacked.pt", "w", zipfile.ZIP_DEFLATED) as target,
):
    changes = {"archive/byteorder": b"big", "archive/data/0": clip.astype(">f4").tobytes()}
    for name in source.namelist():
        target.writestr(name, changes.get(name, source.read(name)))
assert torch.equal(torch.load(HERE / "repacked.pt"), tensor)

torch.serialization.set_crc32_options(False)
torch.save(half, HERE / "no_crc.pt")
