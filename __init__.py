"""What ComfyUI loads when this repository is cloned into its custom_nodes folder."""

from .client.python.vaestream.dropins.comfyui import NODE_CLASS_MAPPINGS, NODE_DISPLAY_NAME_MAPPINGS

__all__ = ["NODE_CLASS_MAPPINGS", "NODE_DISPLAY_NAME_MAPPINGS"]
