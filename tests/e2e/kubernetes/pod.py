"""The real bridge or gateway, started from a pod's spec as by a kubelet, but on free ports of loopback."""

import base64
import re

import httpx
from harness import DIST, free_port

ENTRYPOINTS = {"bridge": [DIST / "ragweir-bridge"], "gateway": [DIST / "ragweir", "up"]}


class Pod:
    def __init__(self, launcher, spec, secrets):
        """`secrets` are the namespace's Secrets and ConfigMaps."""
        (self.container,) = spec["containers"]
        self._secrets = {
            secret["metadata"]["name"]: {
                key: base64.b64decode(text).decode() if secret["kind"] == "Secret" else text
                for key, text in secret["data"].items()
            }
            for secret in secrets
        }
        self._addresses = {
            port["containerPort"]: f"127.0.0.1:{free_port()}" for port in self.container["ports"]
        }
        self.environment = self._variables()
        self._arguments = self.container["args"]
        self._mount(launcher, spec.get("volumes", []))
        arguments = [
            re.sub(r"0\.0\.0\.0:(\d+)$", lambda match: self.address(int(match[1])), argument)
            for argument in self._arguments
        ]
        self.process = launcher.run(*ENTRYPOINTS[self.container["name"]], *arguments, env=self.environment)

    def address(self, port):
        return self._addresses[port]

    def passes(self, probe):
        request = self.container[probe]["httpGet"]
        try:
            return httpx.get(
                f"{request.get('scheme', 'http')}://{self.address(request['port'])}{request['path']}",
                trust_env=False,
                verify=False,
            ).is_success
        except httpx.TransportError:
            return False

    def _variables(self):
        variables = {}
        for source in self.container["envFrom"]:
            variables |= self._secrets[source["secretRef"]["name"]]
        for entry in self.container["env"]:
            if "value" in entry:
                variables[entry["name"]] = re.sub(
                    r"\$\$|\$\((\w+)\)",
                    lambda match: variables.get(match[1], match[0]) if match[1] else "$",
                    entry["value"],
                )
            else:
                reference = entry["valueFrom"]["secretKeyRef"]
                variables[entry["name"]] = self._secrets[reference["name"]][reference["key"]]
        return variables

    def _mount(self, launcher, volumes):
        """Writes each mounted file elsewhere, and changes the variables and arguments that name it."""
        sources = {volume["name"]: volume.get("secret") or volume.get("configMap") for volume in volumes}
        for mount in self.container.get("volumeMounts", []):
            source = sources[mount["name"]]
            files = self._secrets[source.get("secretName") or source["name"]] if source else {}
            for item in (source or {}).get("items") or [{"key": key, "path": key} for key in files]:
                inside, file = (
                    f"{mount['mountPath']}/{item['path']}",
                    str(launcher.write(item["path"], files[item["key"]])),
                )
                self.environment = {
                    name: value.replace(inside, file) for name, value in self.environment.items()
                }
                self._arguments = [argument.replace(inside, file) for argument in self._arguments]


def secret(name, keys):
    data = {key: base64.b64encode(text.encode()).decode() for key, text in keys.items()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data}
