"""Compares the record of usage with the backend's own tally."""

import asyncio
import contextlib
import json
import time

from rig.waiting import fetch

from fleet.history import History

# A fault that loses what Redis had not saved or replicated, or the calls that a gateway had in hand.
MAY_LOSE = ("an Envoy", "flush all", "allkeys", "primary", "fail over")
LOSSLESS_AFTER_ALL = ("cut an Envoy off", "freeze primary and replica")
PATIENCE, PATIENCE_FOR_LOSS = 15, 2


def may_lose(fault: str) -> bool:
    return fault not in LOSSLESS_AFTER_ALL and any(words in fault for words in MAY_LOSE)


def recorded(admin: str, model: str) -> int:
    rows = json.loads(fetch(f"http://{admin}/v1/usage?from=2000-01-01"))["rows"]
    return sum(row["input_tokens"] + row["output_tokens"] for row in rows if row["model"] == model)


async def unrecorded(history: History, admin: str, fault: str) -> int:
    """Ends the current stretch, and returns how many of its tokens the record lacks. Too many is negative."""
    model, history.model = history.model, f"after {fault}"
    deadline = time.monotonic() + (PATIENCE_FOR_LOSS if may_lose(fault) else PATIENCE)
    lacking = history.tokens[model]
    while lacking and time.monotonic() < deadline:
        await asyncio.sleep(0.1)
        with contextlib.suppress(OSError):
            lacking = history.tokens[model] - await asyncio.to_thread(recorded, admin, model)
    return lacking
