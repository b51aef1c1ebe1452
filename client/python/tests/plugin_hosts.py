"""The least of vLLM-Omni and of SGLang that their plug-ins touch, as the text of each module.

The names are theirs. The bodies are diffusers' decode, or fail where a plug-in must replace them.
"""

OMNI_VAE = "vllm_omni.diffusion.distributed.autoencoders.autoencoder_kl_wan"
OMNI_STREAMING = "vllm_omni.experimental.ar_diffusion.streaming_decode"
SGLANG_VAE = "sglang.multimodal_gen.runtime.models.vaes.wanvae"
SGLANG_PLUGINS = "sglang.multimodal_gen.runtime.platforms.plugins"

MODULES = {
    OMNI_VAE: """
from diffusers import AutoencoderKLWan

class OmniAutoencoderKLWan(AutoencoderKLWan):
    def _decode(self, z, return_dict=True): raise NotImplementedError
    def _decode_with_chunks(self, z, *, on_chunk): raise NotImplementedError
""",
    OMNI_STREAMING: """
class WanStreamingDecoder:
    def __init__(self, vae): self._vae = vae
    def decode_chunk(self, latent, state): raise NotImplementedError
    def declared_state_bytes(self, *, height, width, dtype): raise NotImplementedError
""",
    SGLANG_VAE: """
class AutoencoderKLWan:
    use_feature_cache, z_dim = True, 16
    def __init__(self, vae): self.vae, self.decoder = vae, vae.decoder
    def decode(self, z, on_frames=None): return self.vae.decode(z).sample
    def causal_decode(self, z): return self.vae.decode(z).sample
    def reset_causal_decode_state(self): pass
""",
    SGLANG_PLUGINS: """
import functools, pkgutil

class HookType:
    AROUND = "around"

class HookRegistry:
    hooks = []

    @classmethod
    def register(cls, target, hook, hook_type):
        assert hook_type == HookType.AROUND
        cls.hooks.append((*target.rsplit(".", 1), hook))

    @classmethod
    def apply_hooks(cls):
        for path, name, hook in cls.hooks:
            owner = pkgutil.resolve_name(path)
            around = functools.partial(hook, getattr(owner, name))
            setattr(owner, name, lambda *a, around=around, **k: around(*a, **k))
""",
}


def path_of(module, folder):
    return folder / f"{module.replace('.', '/')}.py"


def write(folder):
    for module, text in MODULES.items():
        path_of(module, folder).parent.mkdir(parents=True, exist_ok=True)
        path_of(module, folder).write_text(text)
