"""The servers that the environment names, for code that runs inside another program."""

import os

from .replicas import Replicas

SERVER = "VAESTREAM_SERVER"


def replicas_from_environment() -> Replicas:
    return Replicas(
        os.getenv(SERVER) or "127.0.0.1:50051",
        tls=os.getenv("VAESTREAM_TLS", "") not in ("", "0"),
        ca_file=os.getenv("VAESTREAM_TLS_CA"),
        cert_file=os.getenv("VAESTREAM_TLS_CERT"),
        key_file=os.getenv("VAESTREAM_TLS_KEY"),
        token_file=os.getenv("VAESTREAM_TOKEN_FILE"),
    )
