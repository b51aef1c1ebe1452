# Written by client/python/generate.
# mypy: disable-error-code="type-arg"
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class LatentSpace(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    LATENT_SPACE_UNSPECIFIED: _ClassVar[LatentSpace]
    LATENT_SPACE_NORMALIZED: _ClassVar[LatentSpace]
    LATENT_SPACE_RAW: _ClassVar[LatentSpace]

class PixelFormat(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PIXEL_FORMAT_UNSPECIFIED: _ClassVar[PixelFormat]
    PIXEL_FORMAT_RGB8: _ClassVar[PixelFormat]
    PIXEL_FORMAT_FLOAT16: _ClassVar[PixelFormat]
    PIXEL_FORMAT_FLOAT32: _ClassVar[PixelFormat]
    PIXEL_FORMAT_YUV420P: _ClassVar[PixelFormat]
    PIXEL_FORMAT_JPEG: _ClassVar[PixelFormat]

class DataType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DATA_TYPE_UNSPECIFIED: _ClassVar[DataType]
    DATA_TYPE_FLOAT32: _ClassVar[DataType]
    DATA_TYPE_FLOAT16: _ClassVar[DataType]
    DATA_TYPE_BFLOAT16: _ClassVar[DataType]

class Layout(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    LAYOUT_UNSPECIFIED: _ClassVar[Layout]
    LAYOUT_CTHW: _ClassVar[Layout]
    LAYOUT_TCHW: _ClassVar[Layout]
LATENT_SPACE_UNSPECIFIED: LatentSpace
LATENT_SPACE_NORMALIZED: LatentSpace
LATENT_SPACE_RAW: LatentSpace
PIXEL_FORMAT_UNSPECIFIED: PixelFormat
PIXEL_FORMAT_RGB8: PixelFormat
PIXEL_FORMAT_FLOAT16: PixelFormat
PIXEL_FORMAT_FLOAT32: PixelFormat
PIXEL_FORMAT_YUV420P: PixelFormat
PIXEL_FORMAT_JPEG: PixelFormat
DATA_TYPE_UNSPECIFIED: DataType
DATA_TYPE_FLOAT32: DataType
DATA_TYPE_FLOAT16: DataType
DATA_TYPE_BFLOAT16: DataType
LAYOUT_UNSPECIFIED: Layout
LAYOUT_CTHW: Layout
LAYOUT_TCHW: Layout

class DecodeRequest(_message.Message):
    __slots__ = ("open", "chunk", "reset")
    OPEN_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    RESET_FIELD_NUMBER: _ClassVar[int]
    open: Open
    chunk: Chunk
    reset: Reset
    def __init__(self, open: _Optional[_Union[Open, _Mapping]] = ..., chunk: _Optional[_Union[Chunk, _Mapping]] = ..., reset: _Optional[_Union[Reset, _Mapping]] = ...) -> None: ...

class Open(_message.Message):
    __slots__ = ("model", "channels", "height", "width", "space", "format", "frames_per_second", "first_latent", "first_wanted_latent", "jpeg_quality", "seed", "clip_latents", "chunk_latents", "heartbeat_ms")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    SPACE_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    FRAMES_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    FIRST_LATENT_FIELD_NUMBER: _ClassVar[int]
    FIRST_WANTED_LATENT_FIELD_NUMBER: _ClassVar[int]
    JPEG_QUALITY_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    CLIP_LATENTS_FIELD_NUMBER: _ClassVar[int]
    CHUNK_LATENTS_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_MS_FIELD_NUMBER: _ClassVar[int]
    model: str
    channels: int
    height: int
    width: int
    space: LatentSpace
    format: PixelFormat
    frames_per_second: float
    first_latent: int
    first_wanted_latent: int
    jpeg_quality: int
    seed: int
    clip_latents: int
    chunk_latents: int
    heartbeat_ms: int
    def __init__(self, model: _Optional[str] = ..., channels: _Optional[int] = ..., height: _Optional[int] = ..., width: _Optional[int] = ..., space: _Optional[_Union[LatentSpace, str]] = ..., format: _Optional[_Union[PixelFormat, str]] = ..., frames_per_second: _Optional[float] = ..., first_latent: _Optional[int] = ..., first_wanted_latent: _Optional[int] = ..., jpeg_quality: _Optional[int] = ..., seed: _Optional[int] = ..., clip_latents: _Optional[int] = ..., chunk_latents: _Optional[int] = ..., heartbeat_ms: _Optional[int] = ...) -> None: ...

class Chunk(_message.Message):
    __slots__ = ("first_latent", "latents", "dtype", "layout", "data")
    FIRST_LATENT_FIELD_NUMBER: _ClassVar[int]
    LATENTS_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    first_latent: int
    latents: int
    dtype: DataType
    layout: Layout
    data: bytes
    def __init__(self, first_latent: _Optional[int] = ..., latents: _Optional[int] = ..., dtype: _Optional[_Union[DataType, str]] = ..., layout: _Optional[_Union[Layout, str]] = ..., data: _Optional[bytes] = ...) -> None: ...

class Reset(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class DecodeResponse(_message.Message):
    __slots__ = ("opened", "frame_part", "chunk_done", "reset_done", "draining", "ending", "heartbeat")
    OPENED_FIELD_NUMBER: _ClassVar[int]
    FRAME_PART_FIELD_NUMBER: _ClassVar[int]
    CHUNK_DONE_FIELD_NUMBER: _ClassVar[int]
    RESET_DONE_FIELD_NUMBER: _ClassVar[int]
    DRAINING_FIELD_NUMBER: _ClassVar[int]
    ENDING_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_FIELD_NUMBER: _ClassVar[int]
    opened: Opened
    frame_part: FramePart
    chunk_done: ChunkDone
    reset_done: ResetDone
    draining: Draining
    ending: Ending
    heartbeat: Heartbeat
    def __init__(self, opened: _Optional[_Union[Opened, _Mapping]] = ..., frame_part: _Optional[_Union[FramePart, _Mapping]] = ..., chunk_done: _Optional[_Union[ChunkDone, _Mapping]] = ..., reset_done: _Optional[_Union[ResetDone, _Mapping]] = ..., draining: _Optional[_Union[Draining, _Mapping]] = ..., ending: _Optional[_Union[Ending, _Mapping]] = ..., heartbeat: _Optional[_Union[Heartbeat, _Mapping]] = ...) -> None: ...

class Opened(_message.Message):
    __slots__ = ("session_id", "model", "frame_height", "frame_width", "format", "frame_bytes", "short_history", "heartbeat_ms")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    FRAME_HEIGHT_FIELD_NUMBER: _ClassVar[int]
    FRAME_WIDTH_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    FRAME_BYTES_FIELD_NUMBER: _ClassVar[int]
    SHORT_HISTORY_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_MS_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    model: Model
    frame_height: int
    frame_width: int
    format: PixelFormat
    frame_bytes: int
    short_history: bool
    heartbeat_ms: int
    def __init__(self, session_id: _Optional[str] = ..., model: _Optional[_Union[Model, _Mapping]] = ..., frame_height: _Optional[int] = ..., frame_width: _Optional[int] = ..., format: _Optional[_Union[PixelFormat, str]] = ..., frame_bytes: _Optional[int] = ..., short_history: _Optional[bool] = ..., heartbeat_ms: _Optional[int] = ...) -> None: ...

class FramePart(_message.Message):
    __slots__ = ("frame", "offset", "data", "frame_bytes")
    FRAME_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    FRAME_BYTES_FIELD_NUMBER: _ClassVar[int]
    frame: int
    offset: int
    data: bytes
    frame_bytes: int
    def __init__(self, frame: _Optional[int] = ..., offset: _Optional[int] = ..., data: _Optional[bytes] = ..., frame_bytes: _Optional[int] = ...) -> None: ...

class ChunkDone(_message.Message):
    __slots__ = ("first_latent", "latents", "queue_ms", "decode_ms")
    FIRST_LATENT_FIELD_NUMBER: _ClassVar[int]
    LATENTS_FIELD_NUMBER: _ClassVar[int]
    QUEUE_MS_FIELD_NUMBER: _ClassVar[int]
    DECODE_MS_FIELD_NUMBER: _ClassVar[int]
    first_latent: int
    latents: int
    queue_ms: float
    decode_ms: float
    def __init__(self, first_latent: _Optional[int] = ..., latents: _Optional[int] = ..., queue_ms: _Optional[float] = ..., decode_ms: _Optional[float] = ...) -> None: ...

class ResetDone(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Draining(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Ending(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Heartbeat(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListModelsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListModelsResponse(_message.Message):
    __slots__ = ("models",)
    MODELS_FIELD_NUMBER: _ClassVar[int]
    models: _containers.RepeatedCompositeFieldContainer[Model]
    def __init__(self, models: _Optional[_Iterable[_Union[Model, _Mapping]]] = ...) -> None: ...

class Model(_message.Message):
    __slots__ = ("name", "architecture", "weights_digest", "operator_set", "precision", "latent_channels", "spatial_stride", "temporal_stride", "history_latents", "latents_mean", "latents_std", "lookahead_latents", "least_history_latents", "fingerprint")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ARCHITECTURE_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_DIGEST_FIELD_NUMBER: _ClassVar[int]
    OPERATOR_SET_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    LATENT_CHANNELS_FIELD_NUMBER: _ClassVar[int]
    SPATIAL_STRIDE_FIELD_NUMBER: _ClassVar[int]
    TEMPORAL_STRIDE_FIELD_NUMBER: _ClassVar[int]
    HISTORY_LATENTS_FIELD_NUMBER: _ClassVar[int]
    LATENTS_MEAN_FIELD_NUMBER: _ClassVar[int]
    LATENTS_STD_FIELD_NUMBER: _ClassVar[int]
    LOOKAHEAD_LATENTS_FIELD_NUMBER: _ClassVar[int]
    LEAST_HISTORY_LATENTS_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    name: str
    architecture: str
    weights_digest: str
    operator_set: str
    precision: str
    latent_channels: int
    spatial_stride: int
    temporal_stride: int
    history_latents: int
    latents_mean: _containers.RepeatedScalarFieldContainer[float]
    latents_std: _containers.RepeatedScalarFieldContainer[float]
    lookahead_latents: int
    least_history_latents: int
    fingerprint: str
    def __init__(self, name: _Optional[str] = ..., architecture: _Optional[str] = ..., weights_digest: _Optional[str] = ..., operator_set: _Optional[str] = ..., precision: _Optional[str] = ..., latent_channels: _Optional[int] = ..., spatial_stride: _Optional[int] = ..., temporal_stride: _Optional[int] = ..., history_latents: _Optional[int] = ..., latents_mean: _Optional[_Iterable[float]] = ..., latents_std: _Optional[_Iterable[float]] = ..., lookahead_latents: _Optional[int] = ..., least_history_latents: _Optional[int] = ..., fingerprint: _Optional[str] = ...) -> None: ...
