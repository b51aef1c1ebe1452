"""Frames to PyAV's pictures, with their colours declared."""

import math
from fractions import Fraction

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace

from .._arrays import Frame
from ..errors import InvalidArgumentError

BT709 = 1  # In H.273's tables of matrices, primaries and transfer functions.

# By default FFmpeg rounds down as it converts, which darkens a picture. These are its flags
# SWS_BILINEAR, SWS_ACCURATE_RND and SWS_FULL_CHR_H_INT; PyAV 16 has no names for the last two.
_EXACT = 0x2 | 0x40000 | 0x2000


def frame_rate(frames_per_second: float) -> Fraction:
    if not (math.isfinite(frames_per_second) and 0.01 <= frames_per_second <= 1000):
        raise InvalidArgumentError(
            f"frames_per_second is {frames_per_second}; give from 0.01 to 1000, as Wan's 16 or 24"
        )
    return Fraction(frames_per_second).limit_denominator(1001)


def to_yuv420p(frame: Frame, matrix: Colorspace) -> av.VideoFrame:
    """In limited range."""
    data = np.ascontiguousarray(frame.data)
    if data.dtype != np.uint8 or data.ndim not in (2, 3):
        raise InvalidArgumentError(
            f"the frame is {data.dtype} {list(data.shape)}; open the stream with format='yuv420p' "
            "or 'rgb8'"
        )
    picture = av.VideoFrame.from_ndarray(data, "rgb24" if data.ndim == 3 else "yuv420p")
    if data.ndim == 2:
        picture.colorspace, picture.color_range = BT709, ColorRange.MPEG
        if matrix == Colorspace.ITU709:
            return picture
        picture = picture.reformat(
            format="rgb24",
            src_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.JPEG,
            interpolation=_EXACT,
        )
    return picture.reformat(
        format="yuv420p",
        dst_colorspace=matrix,
        dst_color_range=ColorRange.MPEG,
        interpolation=_EXACT,
    )
