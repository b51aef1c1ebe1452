"""The messages and enums of decoder.proto, under the names that protoc's Python code gives them.

That code runs only on some versions of protobuf, which users' environments pin. These are built
from the descriptor, outside the default pool, so a user's own decoder_pb2 can stand beside them.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

if TYPE_CHECKING:
    from ._decoder import *  # noqa: F403

_serialized = Path(__file__).with_name("_decoder.binpb").read_bytes()
_classes = message_factory.GetMessages(
    descriptor_pb2.FileDescriptorSet.FromString(_serialized).file
)

_file = _classes["vaestream.v1.Open"].DESCRIPTOR.file

globals().update({message.DESCRIPTOR.name: message for message in _classes.values()})
for _enum in map(EnumTypeWrapper, _file.enum_types_by_name.values()):
    globals().update([(_enum.DESCRIPTOR.name, _enum), *_enum.items()])
