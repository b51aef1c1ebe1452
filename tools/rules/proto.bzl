"""Generates C++ messages and gRPC stubs."""

def grpc_library(name, src, messages_visibility = None, **kwargs):
    """Libraries of what `src` declares, whose headers are included by their path below proto/.

    Args:
      name: the library of services and messages. NAME_messages has the messages alone, and does
        not depend on gRPC.
      src: a .proto file.
      messages_visibility: who may use NAME_messages, if not the package's default.
      **kwargs: passed to both libraries.
    """
    stem = src[:-len(".proto")]
    native.genrule(
        name = name + "_protoc",
        srcs = [src],
        outs = [stem + suffix for suffix in [".pb.cc", ".grpc.pb.cc", ".pb.h", ".grpc.pb.h"]],
        cmd = " ".join([
            "$(location @libs//:bin/protoc) -Iproto --cpp_out=$(RULEDIR) --grpc_out=$(RULEDIR)",
            "--plugin=protoc-gen-grpc=$(location @libs//:bin/grpc_cpp_plugin) $<",
        ]),
        tools = ["@libs//:bin/protoc", "@libs//:bin/grpc_cpp_plugin"],
    )
    native.cc_library(
        name = name + "_messages",
        srcs = [stem + ".pb.cc"],
        hdrs = [stem + ".pb.h"],
        copts = ["-w"],
        includes = ["."],
        visibility = messages_visibility,
        deps = ["@libs//:protobuf"],
        **kwargs
    )
    native.cc_library(
        name = name,
        srcs = [stem + ".grpc.pb.cc"],
        hdrs = [stem + ".grpc.pb.h"],
        copts = ["-w"],
        deps = [name + "_messages", "@libs//:grpc"],
        **kwargs
    )
