"""A Decoder service on loopback, whose answers a test supplies."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc

from vaestream import _messages as wire


@contextmanager
def listening(decode_call, models=(), serialize=wire.DecodeResponse.SerializeToString):
    """Yields the address of a service whose Decode is `decode_call(requests, context)`."""
    handlers = {
        "Decode": grpc.stream_stream_rpc_method_handler(
            decode_call, wire.DecodeRequest.FromString, serialize
        ),
        "ListModels": grpc.unary_unary_rpc_method_handler(
            lambda *_: wire.ListModelsResponse(models=models).SerializeToString()
        ),
    }
    service = grpc.method_handlers_generic_handler("vaestream.v1.Decoder", handlers)
    server = grpc.server(ThreadPoolExecutor(8), [service])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(0).wait()
