"""What end-to-end tests are written with. conftest.py turns the running parts into fixtures."""

from harness.backend import Answer, Backend
from harness.client import Client, Reply
from harness.policy import policy
from harness.process import DIST, ROOT, eventually, free_port, ragweir
from harness.tokens import Issuer

__all__ = [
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
