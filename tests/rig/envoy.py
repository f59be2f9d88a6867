"""Starts a bare Envoy, on a config that may first be edited."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from rig import DIST
from rig.gateway import ragweir
from rig.processes import Launcher, Part, free_address

Config = dict[str, Any]


def parse(text: str) -> Config:
    # Ten times as fast, where PyYAML has it.
    return dict(yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))


def envoy_config(policy: Path, *flags: object, dist: Path = DIST) -> Config:
    """What `ragweir envoy` prints."""
    printed = ragweir("envoy", "--policy", policy, "--wasm", dist / "ragweir.wasm", *flags, dist=dist)
    if printed.returncode:
        raise RuntimeError(printed.stderr)
    return parse(printed.stdout)


def readdress(holder: Config, address: str) -> str:
    host, port = address.rsplit(":", 1)
    holder["address"] = {"socket_address": {"address": host, "port_value": int(port)}}
    return address


def http_filters(config: Config) -> list[Config]:
    """Of the gateway's listener."""
    manager = config["static_resources"]["listeners"][0]["filter_chains"][0]["filters"][0]["typed_config"]
    filters: list[Config] = manager["http_filters"]
    return filters


def http_filter(config: Config, name: str = "ragweir") -> Config:
    (found,) = (entry for entry in http_filters(config) if entry["name"] == name)
    return found


def listen_anywhere(config: Config) -> str:
    return readdress(config["static_resources"]["listeners"][0], free_address())


def drop_admin_listener(config: Config) -> None:
    """A printed config has it on a fixed port, which several Envoys would share."""
    for resources in config.get("static_resources", {}).values():
        resources[:] = [one for one in resources if not one.get("name", "").startswith("ragweir_admin")]


def options(workers: int) -> list[str]:
    """As `ragweir up` spells them."""
    logging = ["--log-level", "warn", "--component-log-level", "wasm:info,misc:error"]
    logging += ["--file-flush-interval-msec", "500"]
    return ["--concurrency", str(workers), *logging, "--disable-hot-restart"]


class Envoy(Part):
    """Gives `config` a free port for the whole of its admin interface."""

    def __init__(
        self, launcher: Launcher, config: Config, *flags: object, env: Mapping[str, str] | None = None
    ) -> None:
        clusters = config.get("static_resources", {}).get("clusters", [])
        # The filter asks it how much Envoy has yet to write.
        to_admin = [cluster for cluster in clusters if cluster.get("name") == "ragweir_admin"]
        drop_admin_listener(config)
        self.admin = readdress(config.setdefault("admin", {}), free_address())
        for cluster in to_admin:
            readdress(cluster["load_assignment"]["endpoints"][0]["lb_endpoints"][0]["endpoint"], self.admin)
            clusters.append(cluster)
        file = launcher.write("envoy.json", json.dumps(config))
        self.process = launcher.run("envoy", "--config-path", file, *(flags or options(workers=1)), env=env)

    def wait(self) -> None:
        self.process.await_page(f"http://{self.admin}/ready")
