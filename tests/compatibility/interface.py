"""Lists what a build of vaestream offers its users, one fact to a line.

The same code lists the release, for released/*.txt, and the present build, for the tests. A line
is written so that a compatible change adds lines and never alters one.
"""

import inspect
import json
import os
import re
import subprocess
import tempfile
import urllib.request
from pathlib import Path

import numpy as np
from google.protobuf import descriptor_pb2

import vaestream
from server import Server

DEMO_MODEL = "tests/demo/model"
ON_THE_CPU = ["--model", DEMO_MODEL, "--operators", "cpu"]
SERVICES = ["vaestream.v1.Decoder", "grpc.health.v1.Health"]


def output_of(*command):
    return subprocess.run(
        command, stdout=subprocess.PIPE, text=True, check=True, timeout=120
    ).stdout


def protocol(binary):
    """Every method, message, field and enum value, as a running server reflects them."""
    with Server(binary, ON_THE_CPU) as server, tempfile.NamedTemporaryFile() as file:
        grpcurl = [os.environ["GRPCURL"], "-plaintext", "-protoset-out", file.name, server.address]
        for service in SERVICES:
            output_of(*grpcurl, "describe", service)
            descriptors = descriptor_pb2.FileDescriptorSet.FromString(Path(file.name).read_bytes())
            for proto in descriptors.file:
                yield from _services(proto)
                yield from _types(proto.package, proto.message_type, proto.enum_type)


def _services(proto):
    for service in proto.service:
        for method in service.method:
            request = "stream " * method.client_streaming + method.input_type
            response = "stream " * method.server_streaming + method.output_type
            name = f"{proto.package}.{service.name}.{method.name}"
            yield f"rpc {name}({request}) returns ({response})"


def _types(scope, messages, enums):
    for enum in enums:
        for value in enum.value:
            yield f"enum {scope}.{enum.name}.{value.name} = {value.number}"
    for message in messages:
        name = f"{scope}.{message.name}"
        yield f"message {name}"
        for field in message.field:
            kind = field.type_name or field.Type.Name(field.type).removeprefix("TYPE_").lower()
            if field.label == field.LABEL_REPEATED:
                kind = f"repeated {kind}"
            if field.HasField("oneof_index"):
                kind += f" in oneof {message.oneof_decl[field.oneof_index].name}"
            yield f"field {name}.{field.name} = {field.number}: {kind}"
        yield from _types(name, message.nested_type, message.enum_type)


# A line of --help that begins an option or a positional: its names, then its type and constraints.
_OPTION = re.compile(r"^ {2,10}((?:-\w, +)?--[\w-]+|[a-z]+(?= [A-Z]{3}))(.*)$", re.MULTILINE)


def flags(binary):
    """Every command's flags, with their choices and defaults, as --help gives them."""
    top, _, commands = output_of(binary, "--help").partition("SUBCOMMANDS:")
    yield from _flags("vaestream", top)
    for command in re.findall(r"^  (\w+)", commands, re.MULTILINE):
        yield from _flags(command, output_of(binary, command, "--help"))


def _flags(command, text):
    required = []
    for names, rest in _OPTION.findall(text):
        *aliases, name = names.replace(",", " ").split()
        yield f"{command} {name} takes {'a value' if re.match(' [A-Z]{3}', rest) else 'no value'}"
        yield from (f"{command} {name} is also {alias}" for alias in aliases)
        if choices := re.search(r":\{(.*?)\}", rest):
            yield from (f"{command} {name} may be {choice}" for choice in choices[1].split(","))
        if default := re.search(r" \[(\S+)\]", rest):
            yield f"{command} {name} is {default[1]} by default"
        if " ... " in rest:
            yield f"{command} {name} may be repeated"
        if " REQUIRED" in rest:
            required.append(name)
    # One line, so that a newly required flag alters it.
    yield f"{command} requires {' '.join(sorted(required)) or 'nothing'}"


def metrics(binary):
    """Every metric's type and label names, and the values of the labels that are enumerations."""
    with Server(binary, [*ON_THE_CPU, "--metrics", "127.0.0.1:0"]) as server:
        vaestream.decode(server.address, np.zeros((16, 1, 1, 1)), space="raw")
        address = server.process.stdout.readline().removeprefix("vaestream: metrics on ").strip()
        without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with without_proxy.open(f"http://{address}/metrics", timeout=30) as response:
            text = response.read().decode()
    for name, kind in re.findall(r"^# TYPE (vaestream_\w+) (\w+)", text, re.MULTILINE):
        yield f"{name} is a {kind}"
    for name, labels in re.findall(r"^(vaestream_\w+)(\{.*\})? ", text, re.MULTILINE):
        for label, value in re.findall(r'(\w+)="(.*?)"', labels):
            yield f"{name} has the label {label}" + f"={value}" * (label in ("code", "state"))


def json_keys(binary):
    """The keys of each JSON output, with the kind of each value."""
    bench = [binary, "bench", *ON_THE_CPU, "--size", "16x16", "--json"]
    yield from _keys("bench", json.loads(output_of(*bench, "--seconds", "0")))
    realtime = output_of(*bench, "--seconds", "0.5", "--realtime", "24")
    yield from _keys("bench --realtime", json.loads(realtime))


def _keys(path, value):
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _keys(f"{path} .{key}", member)
    elif isinstance(value, list):
        for item in value:
            yield from _keys(f"{path}[]", item)
    else:
        yield f"{path} is a {'string' if isinstance(value, str) else 'number'}"


def python_api(_binary):
    """The names that the package exports, their members, and the parameters of what is callable."""
    for name in vaestream.__all__:
        value = getattr(vaestream, name)
        if name in ("Model", "Opened"):  # `protocol` lists their fields.
            yield name
        elif not inspect.isclass(value):
            yield from _parameters(name, value)
        elif issubclass(value, Exception):
            yield f"{name} has the code {value.code}"
            yield from (f"{name} derives from {base.__name__}" for base in value.__mro__[1:-1])
        else:
            yield from _parameters(name, value)
            for member, each in inspect.getmembers(value):
                if not member.startswith("_"):
                    yield from _parameters(f"{name}.{member}", each)


def _parameters(name, value):
    yield name
    parameters = inspect.signature(value).parameters.values() if callable(value) else []
    for position, each in enumerate(parameters):
        place = "by name" if each.kind == each.KEYWORD_ONLY else f"at position {position}"
        default = "" if each.default is each.empty else f", {each.default!r} by default"
        if each.name != "self":
            yield f"{name} takes {each.name} {place}{default}"


def model_digests(binary):
    """Not synthetic:wan2.2, whose weights take ten times as long to make as Wan 2.1's."""
    return (f"{model} {_digest(binary, model)}" for model in (DEMO_MODEL, "synthetic:wan2.1"))


def checkpoint_digests(binary, folder):
    """Of the small checkpoints in `folder`, one for each kind of file that the loader reads."""
    for path in sorted(folder.iterdir()):
        if path.suffix != ".py":
            yield f"{path.name} {_digest(binary, path)}"


def _digest(binary, source):
    return re.search(r"sha256:[0-9a-f]{64}", output_of(binary, "inspect", source))[0]


# The lists that need nothing but a build, each kept in released/NAME.txt.
LISTS = [protocol, flags, metrics, json_keys, python_api, model_digests]


def released_file(lister):
    return Path(__file__).with_name("released") / f"{lister.__name__}.txt"
