"""A server on loopback that passes calls on to a real one, and tampers with the responses."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc

from vaestream import _messages as wire
from vaestream._call import DECODE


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


@contextmanager
def relay(server, tamper):
    """`tamper(opening, responses)` yields what the client gets. If it ends early, so does the call,
    as if the server were lost."""

    def decode_call(requests, context):
        first = next(requests)

        def all_requests():
            yield first
            yield from requests

        def responses():
            yield from call
            ended.append(True)

        ended = []
        method = channel.stream_stream(
            DECODE, wire.DecodeRequest.SerializeToString, wire.DecodeResponse.FromString
        )
        call = method(all_requests())
        context.add_callback(call.cancel)
        try:
            yield from tamper(first.open, responses())
        except grpc.RpcError as error:
            context.abort(error.code(), error.details())
        if not ended:
            context.abort(grpc.StatusCode.UNAVAILABLE, "cut by the test")

    with (
        grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel,
        listening(decode_call) as address,
    ):
        yield address
