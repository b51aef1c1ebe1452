"""What a user of the wheels runs. It leaves its frames, and its server's mapped files, here."""

import sys
from pathlib import Path

import numpy as np
from diffusers import WanPipeline

import vaestream
import wan
from pipelines import settings, tiny_pipeline

assert vaestream.__file__.startswith(sys.prefix), vaestream.__file__

with vaestream.serve("demo/model") as server:
    latents = np.load("demo/latents.npy")[0]
    np.save("served.npy", vaestream.decode(server, latents, space="normalized", format="float32"))
    Path("maps").write_text(Path(f"/proc/{server.pid}/maps").read_text())

pipe = tiny_pipeline(WanPipeline, wan.Reference(Path("demo/model")).vae)
np.save("own.npy", pipe("cat walks", **settings()).frames)
pipe.vae = vaestream.accelerate(pipe.vae)
np.save("accelerated.npy", pipe("cat walks", **settings()).frames)
