"""The policy that the loads run under."""

from pathlib import Path
from typing import Any

from rig.envoy import parse

Policy = dict[str, Any]


def policy(**changes: Any) -> Policy:
    """Further `routes` come after the usual ones."""
    usual = parse(Path(__file__).with_name("policy.yaml").read_text())
    return usual | changes | {"routes": usual["routes"] + changes.get("routes", [])}


def amount(limit: str, unit: str) -> int:
    """The number in a limit, without its period."""
    return int(str(policy()["limits"][limit][unit]).partition("/")[0])
