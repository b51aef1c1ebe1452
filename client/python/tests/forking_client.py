"""Forks before, while and after a stream is open, and prints what each child can do."""

import os
import signal
import sys
import threading
import time

import numpy as np

import vaestream

LATENTS = np.zeros((16, 2, 1, 1), np.float32)


def in_child(label, frames):
    if child := os.fork():
        os.waitpid(child, 0)
        return
    signal.alarm(20)
    try:
        print(f"{label}: {len(frames())} frames", flush=True)
    except vaestream.FailedPreconditionError as error:
        print(f"{label}: {error}", flush=True)
    finally:
        os._exit(0)


def decode():
    return vaestream.decode(sys.argv[1], LATENTS, space="raw")


def use_stream():
    with stream:
        stream.send(LATENTS)
        return list(stream.frames())


in_child("before", decode)
stream = vaestream.Stream(sys.argv[1], (16, 1, 1), space="raw", resume_seconds=0).__enter__()
in_child("beside", decode)
in_child("inherited", use_stream)
print(f"parent: {len(use_stream())} frames", flush=True)
while threading.active_count() > 1:  # The stream's own.
    time.sleep(0.01)
time.sleep(1.5)
in_child("after", decode)
