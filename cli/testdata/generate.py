"""Writes one clip in the ways that people save latents, with numpy, safetensors and torch.

Every file in same/ must give the clip with no flag but --space. Those beside it need one more.
"""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

HERE = Path(__file__).parent
SAME = HERE / "same"
SAME.mkdir(exist_ok=True)

# [B,C,T,H,W] in quarters below 4, which every float type down to e4m3 holds exactly.
generator = torch.Generator().manual_seed(5)
clip = torch.randint(-15, 16, (1, 16, 3, 2, 5), generator=generator) / 4
half = clip.half()
btchw = half.transpose(1, 2)
bthwc = half.permute(0, 2, 3, 4, 1)

# What a reader must make of it: [T,C,H,W].
np.save(HERE / "expected.npy", clip[0].transpose(0, 1).contiguous().numpy())

np.save(SAME / "clean.npy", clip.numpy())
np.save(SAME / "fp64_fortran.npy", np.asfortranarray(clip.double().numpy()))
np.save(SAME / "big_endian.npy", clip.numpy().astype(">f2"))
np.save(SAME / "no_batch.npy", half[0].numpy())
np.save(SAME / "btchw.npy", btchw.contiguous().numpy())
np.save(SAME / "tchw_fortran.npy", np.asfortranarray(btchw[0].numpy()))
np.save(SAME / "channels_last.npy", bthwc.contiguous().numpy())

embeddings = torch.ones(1, 7, 16, dtype=torch.half)
save_file({"latents": clip.bfloat16(), "prompt_embeds": embeddings}, SAME / "prompt.safetensors")
marker = {"latent_format_version_0": torch.tensor([])}
save_file({"latent_tensor": clip, **marker}, SAME / "comfy.latent", metadata={"prompt": "{}"})
save_file({"latent_tensor": half}, SAME / "unmarked.latent")

torch.save(clip.bfloat16(), SAME / "bare.pt")
torch.save(clip.to(torch.float8_e4m3fn), SAME / "fp8.pt")
torch.save(half.clone().requires_grad_(), SAME / "legacy.pt", _use_new_zipfile_serialization=False)
torch.save(half.contiguous(memory_format=torch.channels_last_3d), SAME / "channels_last_3d.pt")
torch.save(torch.cat([-half, half], dim=2)[:, :, 3:], SAME / "slice.pt")
torch.save([half[0]], SAME / "wan_list.pt")
torch.save(btchw, SAME / "self_forcing.pt")
mask = torch.ones(1, 1, 3, 2, 5, dtype=torch.half)
torch.save({"samples": half, "noise_mask": mask, "seed": 1, "prompt": "a"}, SAME / "dict.pt")

np.save(HERE / "batch.npy", torch.cat([-half, half]).numpy())
np.save(HERE / "batch_fortran.npy", np.asfortranarray(torch.cat([-half, half]).numpy()))
np.save(HERE / "hwtc.npy", half[0].permute(2, 3, 1, 0).contiguous().numpy())
np.save(HERE / "packed.npy", half.flatten()[: 6 * 64].reshape(1, 6, 64).numpy())
torch.save({"noise": -half, "steps": [-half, half]}, HERE / "several.pt")
