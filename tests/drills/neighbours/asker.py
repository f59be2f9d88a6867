"""The quiet tenant's client. It is a process of its own, so that making a load does not delay it.

It asks until its standard input ends, and prints a line for each reply: seconds, status, Cache-Status.
"""

import asyncio
import itertools
import sys
import time
from collections.abc import Iterator

from rig.bare import connect, request

CONNECTIONS = 8
PAUSE = 0.08
FAVOURITES = 8
"""The first questions, which are every other one that it asks. The rest it asks in turn."""


def question(tenant: str, number: int) -> bytes:
    return request("/quiet", {"question": f"What is weir {number}?"}, tenant)


async def keep_asking(
    address: str, questions: Iterator[bytes], ended: asyncio.Future[str], lag: float
) -> None:
    [connection] = await connect([address], 1)
    await asyncio.sleep(lag)
    while not ended.done():
        sent, started = next(questions), time.monotonic()
        reply = await connection.ask(sent)
        print(time.monotonic() - started, reply.status, reply.cache_status, flush=True)
        await asyncio.sleep(PAUSE)


async def main(address: str, tenant: str, stock: int) -> None:
    pairs = zip(itertools.cycle(range(FAVOURITES)), itertools.cycle(range(FAVOURITES, stock)))
    questions = (question(tenant, number) for pair in pairs for number in pair)
    ended = asyncio.ensure_future(asyncio.to_thread(sys.stdin.read))
    lags = (PAUSE * place / CONNECTIONS for place in range(CONNECTIONS))
    try:
        await asyncio.gather(*(keep_asking(address, questions, ended, lag) for lag in lags))
    except (OSError, EOFError) as error:
        print(0, 0, repr(error), flush=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3])))
