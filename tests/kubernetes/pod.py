"""Runs a Deployment's containers as local processes, doing the kubelet's part."""

import json
import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

from manifests import find, render
from processes import free_address, run, running, wait_for

BINARY = Path("vaestream").absolute()
DEMO = Path("tests/demo").absolute()


class Pod:
    """Changes only what names a place: mounts and the image's model, and listening addresses."""

    def __init__(self, overlay, folder, secrets, name="vaestream"):
        deployment = find(overlay, "Deployment", name)
        self.namespace = deployment["metadata"]["namespace"]
        self.spec = deployment["spec"]["template"]["spec"]
        [self.container] = self.spec["containers"]
        self.ports = {port["name"]: port["containerPort"] for port in self.container["ports"]}
        self.addresses = {port: free_address() for port in self.ports.values()}
        self.config_maps = {
            r["metadata"]["name"]: r["data"] for r in render(overlay) if r["kind"] == "ConfigMap"
        }
        self.volumes = {}
        for volume in self.spec.get("volumes", []):
            if "secret" in volume:
                path = secrets / volume["secret"]["secretName"]
            else:
                (path := folder / volume["name"]).mkdir()
            if "configMap" in volume:
                for file, text in self.config_maps[volume["configMap"]["name"]].items():
                    (path / file).write_text(text)
            self.volumes[volume["name"]] = path

    def address(self, name):
        return self.addresses[self.ports[name]]

    def launch(self, container, **settings):
        """The command and its environment. `settings` are the operator's edits to a ConfigMap."""
        places = {"/opt/vaestream/demo-model": DEMO / "model"}
        places |= {
            m["mountPath"]: self.volumes[m["name"]] for m in container.get("volumeMounts", [])
        }
        places |= {f"0.0.0.0:{port}": address for port, address in self.addresses.items()}
        variables = {}

        def expand(text):
            text = re.sub(r"\$\((\w+)\)", lambda name: variables[name[1]], text)
            text = re.sub("|".join(map(re.escape, places)), lambda at: str(places[at[0]]), text)
            assert "0.0.0.0" not in text, "it would listen on a port that the pod does not declare"
            return text

        for source in container.get("envFrom", []):
            variables |= self.config_maps[source["configMapRef"]["name"]]
        assert settings.keys() <= variables.keys()
        variables |= settings
        for entry in container.get("env", []):
            if "value" not in entry:
                assert entry["valueFrom"] == {"fieldRef": {"fieldPath": "metadata.namespace"}}
            variables[entry["name"]] = expand(entry.get("value", self.namespace))
        command = [*container.get("command", [BINARY]), *map(expand, container["args"])]
        # Tests run side by side, so they take no GPU.
        host = {"PATH": os.environ["PATH"], "CUDA_VISIBLE_DEVICES": ""}
        return command, host | variables

    def probe(self, kind):
        """The status that this probe gets, or None. By curl, as the port has no reflection."""
        target = self.container[kind + "Probe"]["grpc"]
        service = target.get("service", "")
        message = f"\n{len(service):c}{service}"
        reply = run(
            *("curl", "--http2-prior-knowledge", "--noproxy", "*", "--max-time", "5"),
            *("-H", "content-type: application/grpc", "-H", "te: trailers", "--data-binary", "@-"),
            f"http://{self.addresses[target['port']]}/grpc.health.v1.Health/Check",
            input=f"\0\0\0\0{len(message):c}{message}",
            check=False,
        )
        return {"\x08\x01": "SERVING", "\x08\x02": "NOT_SERVING"}.get(reply.stdout[5:])

    @contextmanager
    def serving(self, **settings):
        command, environment = self.launch(self.container, **settings)
        with running(*command, env=environment, stdout=subprocess.DEVNULL) as server:
            wait_for(lambda: self.probe("startup") == "SERVING", server)
            yield server

    @contextmanager
    def session(self, **fields):
        """An open call that has sent only its Open. Gives the client's process."""
        request = {"channels": 16, "height": 2, "width": 2, "space": "LATENT_SPACE_NORMALIZED"}
        with running(
            *("grpcurl", "-plaintext", "-max-time", "120", "-d", "@"),
            *(self.address("grpc"), "vaestream.v1.Decoder/Decode"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as client:
            print(json.dumps({"open": request | fields}), file=client.stdin, flush=True)
            yield client
