"""What end-to-end tests are written with, on top of tests/rig. conftest.py makes fixtures of it."""

from rig import DIST, ROOT
from rig.backend import Answer, Backend
from rig.gateway import ragweir
from rig.processes import free_port
from rig.waiting import eventually

from harness.client import Client, Reply
from harness.policy import policy
from harness.tokens import Issuer

OVER_A_VOUCH = 0.3
"""Seconds. A read of the purge log vouches for a cached answer for 0.2."""

__all__ = [
    "OVER_A_VOUCH",
    "DIST",
    "ROOT",
    "Answer",
    "Backend",
    "Client",
    "Issuer",
    "Reply",
    "eventually",
    "free_port",
    "policy",
    "ragweir",
]
