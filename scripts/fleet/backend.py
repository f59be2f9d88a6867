"""A backend whose every answer is unlike any other, and is written into the history."""

import asyncio
import itertools
import json
import random
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from fleet.history import Answer, History, Question, digest

# Longer than a purge takes, so that some fills begin before a purge and end after it.
SLOW = 0.6


@asynccontextmanager
async def backend(history: History) -> AsyncIterator[str]:
    """Yields its address. It answers negative question numbers at once."""
    serials = itertools.count()

    async def answer(request: web.BaseRequest) -> web.StreamResponse:
        question = Question(request.headers["x-tenant-id"], int((await request.json())["question"]))
        content = {
            "serial": next(serials),
            "answer": "weir " * random.choice([20, 200, 2000]),
            "sources": [{"id": question.document}],
            "usage": {"total_tokens": 50},
        }
        chunks = [json.dumps(content).encode()]
        if question.streamed:
            chunks = [b"data: %b\n\n" % chunks[0], b"data: [DONE]\n\n"]
        history.answers[digest(b"".join(chunks))] = Answer(question, time.monotonic())

        response = web.StreamResponse()
        response.content_type = "text/event-stream" if question.streamed else "application/json"
        # Envoy hangs up when its client has, or when it is killed.
        with suppress(ConnectionError):
            await response.prepare(request)
            for chunk in chunks:
                if question.number >= 0:
                    await asyncio.sleep(SLOW / len(chunks) if random.random() < 0.1 else 0.01)
                await response.write(chunk)
        return response

    runner = web.ServerRunner(web.Server(answer, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
