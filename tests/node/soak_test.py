"""Three replicas are killed, stopped and drained at seeded times, while both clients stream through
them, directly and behind HAProxy. Every stream must end well, with the bytes of an unbroken run.

VAESTREAM_SOAK_EVENTS and VAESTREAM_SOAK_SEED choose the run.
"""

import logging
import os
import random
import signal
import string
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

import vaestream
from replica import Replica, get, wait_for

EVENTS = int(os.getenv("VAESTREAM_SOAK_EVENTS", "9"))
SEED = int(os.getenv("VAESTREAM_SOAK_SEED", "1"))
REPLICAS = 3
# A restarted replica needs its ports back, so they are fixed, on an address of this run's own.
HOST = "127.{}.{}.{}".format(*(random.SystemRandom().randint(1, 254) for _ in range(3)))
BALANCER, STATUS = f"{HOST}:27300", f"{HOST}:27400"
STALL_SECONDS = 1
LATENT_SECONDS = 0.06


def latents_of(letters):
    """As scenario_client.cc makes them for a real model."""
    codes = np.array([ord(letter) for letter in letters])
    values = (codes * np.arange(3, 19)[:, None] % 17 - 8) / 4
    return values.astype(np.float32)[..., None, None]


def paced(letters):
    """Yields the clip in chunks, slowly enough for events to fall within it."""
    for first in range(0, len(letters), 3):
        yield letters[first : first + 3]
        time.sleep(3 * LATENT_SECONDS)


class PythonClient:
    def decode(self, addresses, letters):
        options = {"space": "raw", "stall_seconds": STALL_SECONDS}
        with vaestream.Stream(addresses, (16, 1, 1), **options) as stream:
            for chunk in paced(letters):
                stream.send(latents_of(chunk))
            stream.end()
            return b"".join(frame.data.tobytes() for frame in stream)

    def close(self):
        pass


class CppClient:
    def __init__(self, warnings):
        self._warnings = warnings
        command = ["tests/resume/scenario_client", "16"]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1)

    def decode(self, addresses, letters):
        print("open", addresses, 60, STALL_SECONDS, 0, 0, file=self._process.stdin)
        for chunk in paced(letters):
            print("send", chunk, file=self._process.stdin)
        print("finish", file=self._process.stdin)
        pixels = b""
        for line in self._process.stdout:
            if line.startswith("frame"):
                pixels += bytes.fromhex(line.split()[2])
            elif line.startswith("warning"):
                self._warnings.append(line)
            elif line.startswith("status"):
                assert line.split() == ["status", "OK"]
                return pixels
        raise AssertionError(f"the C++ client exited with status {self._process.wait()}")

    def close(self):
        with self._process:
            self._process.kill()


class Cluster:
    def __init__(self, folder):
        self._folder = folder
        self.replicas = [self._start(index) for index in range(REPLICAS)]
        self.addresses = ",".join(replica.address for replica in self.replicas)
        settings = {"VAESTREAM_LISTEN": BALANCER, "VAESTREAM_STATUS_LISTEN": STATUS}
        for index, replica in enumerate(self.replicas, 1):
            settings[f"VAESTREAM_REPLICA_{index}"] = replica.address
            settings[f"VAESTREAM_PROBE_{index}"] = str(27400 + index)
        command = [os.environ["HAPROXY"], "-db", "-f", "deploy/haproxy/haproxy.cfg"]
        with (folder / "haproxy.log").open("w") as log:
            self._balancer = subprocess.Popen(command, env=settings, stdout=log, stderr=log)

    def close(self):
        for replica in self.replicas:
            replica.close()
        with self._balancer:
            self._balancer.kill()

    def _start(self, index):
        ports = (27301 + index, 27401 + index, 0)
        return Replica(self._folder, "--no-verify", host=HOST, ports=ports)

    def is_up(self, index):
        """As the balancer sees it."""
        series = f'haproxy_server_status{{proxy="replicas",server="r{index + 1}",state="UP"}} 1'
        with suppress(OSError):
            return series in get(STATUS, "/metrics?scope=server&no-maint")

    def suffer(self, index, event, seconds):
        """Returns once the replica serves again."""
        process = self.replicas[index].process
        if event == "stop":
            process.send_signal(signal.SIGSTOP)
            time.sleep(seconds)
            process.send_signal(signal.SIGCONT)
        else:
            process.send_signal(signal.SIGKILL if event == "kill" else signal.SIGTERM)
            assert process.wait(60) == (-signal.SIGKILL if event == "kill" else 0)
            self.replicas[index].close()
            self.replicas[index] = self._start(index)
            assert self.replicas[index].address
        wait_for(lambda: self.is_up(index), pause=0.1)


def cause_events(cluster, pool, streams):
    """Two replicas may be down at once. The third stays, since an open does not wait for one."""
    rng, counts = random.Random(SEED), Counter()
    recoveries = [pool.submit(wait_for, lambda i=i: cluster.is_up(i)) for i in range(REPLICAS)]
    for number in range(EVENTS):
        index, event = rng.randrange(REPLICAS), ("kill", "stop", "drain")[number % 3]
        seconds = rng.uniform(0.05, 2 * STALL_SECONDS)
        recoveries[index].result()
        wait_for(lambda: sum(recovery.done() for recovery in recoveries) >= 2)
        time.sleep(rng.uniform(0, 0.2))
        if any(stream.done() for stream in streams):
            break
        recoveries[index] = pool.submit(cluster.suffer, index, event, seconds)
        counts[event] += 1
    for recovery in recoveries:
        recovery.result()
    return counts


def test_no_stream_is_lost_and_no_byte_changes(tmp_path, caplog):
    caplog.set_level(logging.WARNING, "vaestream")
    rng, over, cpp_warnings = random.Random(SEED), threading.Event(), []
    cluster = Cluster(tmp_path)
    clients = [PythonClient(), CppClient(cpp_warnings), PythonClient(), CppClient(cpp_warnings)]
    try:
        # Shorter and longer than the history.
        clips = ["".join(rng.choices(string.ascii_letters, k=count)) for count in (1, 7, 30, 60)]
        unbroken = {clip: cluster.replicas[0].decode(latents_of(clip)).tobytes() for clip in clips}
        wait_for(lambda: all(map(cluster.is_up, range(REPLICAS))))

        def keep_streaming(client, addresses, seed):
            own, count = random.Random(seed), 0
            while not over.is_set():
                clip = own.choice(clips)
                assert client.decode(addresses, clip) == unbroken[clip]
                count += 1
            return count

        ways = [cluster.addresses] * 2 + [BALANCER] * 2
        with ThreadPoolExecutor(len(clients) + REPLICAS) as pool:
            seeds = [rng.random() for _ in clients]
            streams = [
                pool.submit(keep_streaming, *one) for one in zip(clients, ways, seeds, strict=True)
            ]
            try:
                events = cause_events(cluster, pool, streams)
            finally:
                over.set()
            counts = [stream.result() for stream in streams]
    finally:
        for each in [*clients, cluster]:
            each.close()
    warnings = [*caplog.messages, *cpp_warnings]
    frozen = sum("heartbeat" in text for text in warnings)
    print(f"\n{dict(events)}: {sum(counts)} streams, {len(warnings)} resumes, {frozen} for silence")
    assert events.total() == EVENTS
    assert all(counts)
    assert len(warnings) >= EVENTS / 10
    assert all("resuming on" in text for text in warnings)
