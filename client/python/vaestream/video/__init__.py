"""A stream's frames as video for viewers. See docs/video.md.

Encoding happens in the client, so a viewer sees one unbroken video whichever replicas decode it.
"""

try:
    from .mp4 import Mp4Encoder
    from .webrtc import VideoTrack, add_track
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"vaestream.video needs {error.name}; install the extra: pip install 'vaestream[video]'",
        name=error.name,
    ) from error

__all__ = ["Mp4Encoder", "VideoTrack", "add_track"]
