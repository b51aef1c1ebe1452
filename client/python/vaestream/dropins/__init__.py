"""Stand-ins for the VAE objects of diffusers, Wan, Self-Forcing and ComfyUI."""
