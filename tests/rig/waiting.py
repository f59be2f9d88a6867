"""Waiting for a condition, with a deadline."""

import asyncio
import inspect
import time
import urllib.request
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
PAUSE = 0.02
WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def until(
    what: str,
    check: Callable[[], T | None],
    seconds: float = 60,
    despite: tuple[type[Exception], ...] = (OSError,),
) -> T:
    """The first true result of `check`. An error named in `despite` counts as false."""
    deadline, failure = time.monotonic() + seconds, None
    while time.monotonic() < deadline:
        try:
            if result := check():
                return result
        except despite as error:
            failure = error
        time.sleep(PAUSE)
    raise TimeoutError(f"waited {seconds} s until {what}") from failure


async def eventually(check: Callable[[], Any], seconds: float = 15, every: float = PAUSE) -> Any:
    """The first true result of `check`, which may be async. Other tasks run meanwhile."""
    deadline = time.monotonic() + seconds
    while True:
        result = check()
        if result := (await result if inspect.isawaitable(result) else result):
            return result
        assert time.monotonic() < deadline, f"not true within {seconds} s: {inspect.getsource(check).strip()}"
        await asyncio.sleep(every)


def fetch(url: str) -> str:
    """Raises an OSError unless the status is one of success."""
    with WITHOUT_PROXY.open(url, timeout=20) as reply:
        return str(reply.read().decode())
