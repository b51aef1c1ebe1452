"""Local VAEs with the attributes of Wan's and Scope's, over diffusers' layers."""

import torch


class Model(torch.nn.Module):
    def __init__(self, vae):
        super().__init__()
        self.z_dim, self.first_batch = vae.config.z_dim, True
        self.encoder, self.conv2, self.decoder = vae.encoder, vae.post_quant_conv, vae.decoder

    def decode(self, z, scale):
        cache, latents = [None] * 64, self.conv2(z / scale[1] + scale[0]).split(1, dim=2)
        parts = [self.decoder(x, cache, [0], first_chunk=not i) for i, x in enumerate(latents)]
        return torch.cat(parts, dim=2)


class Wrapper(torch.nn.Module):
    """Its encoding tells how it was called."""

    def __init__(self, vae):
        super().__init__()
        self.model = Model(vae)
        self.mean, self.std = torch.tensor([vae.config.latents_mean, vae.config.latents_std])

    def encode_to_latent(self, pixel, use_cache=True, encoder_cache=None):
        return pixel, use_cache, encoder_cache, self.model.first_batch

    def create_encoder_cache(self):
        return "an encoder cache"

    def clear_cache(self):
        self.model.first_batch = True
