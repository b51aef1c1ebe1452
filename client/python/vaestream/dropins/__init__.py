"""Stand-ins for the VAE objects of diffusers, Wan, live pipelines and ComfyUI."""
