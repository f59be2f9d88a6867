"""The servers behind the gateway: an embeddings endpoint, and either of two backends."""

import json
import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from aiohttp import web
from scratch_postgres import ScratchPostgres
from services import running

from similar_eval.questions import Vectors

TENANT = "acme"
QUESTIONS_IN_A_DOCUMENT = 5


@asynccontextmanager
async def local_server(vectors: Vectors, labels: dict[str, str], model: str) -> AsyncIterator[str]:
    """Serves the model's vectors, and answers whose one document is the question's label."""

    async def embeddings(request: web.Request) -> web.Response:
        vector = vectors[(await request.json())["input"]]
        return web.json_response({"model": model, "data": [{"embedding": vector.tolist()}]})

    async def ask(request: web.Request) -> web.Response:
        return web.json_response({"sources": [{"id": labels[(await request.json())["question"]]}]})

    app = web.Application()
    app.add_routes([web.post("/v1/embeddings", embeddings), web.post("/v1/ask", ask)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


def hold_out(questions: list[str], labels: dict[str, str]) -> tuple[dict[str, str], list[str]]:
    """A document for each label, of its name and its first questions; and the other questions."""
    taken: dict[str, list[str]] = defaultdict(list)
    rest: list[str] = []
    for question in questions:
        own = taken[labels[question]]
        (own if len(own) < QUESTIONS_IN_A_DOCUMENT else rest).append(question)
    return {label: " ".join([f"{label.replace('_', ' ')}.", *own]) for label, own in taken.items()}, rest


@contextmanager
def pgvector_backend(documents: dict[str, str]) -> Iterator[str]:
    with ScratchPostgres() as postgres, tempfile.TemporaryDirectory() as folder:
        corpus = Path(folder, "corpus.jsonl")
        rows = ({"tenant": TENANT, "id": name, "body": body} for name, body in documents.items())
        corpus.write_text("\n".join(map(json.dumps, rows)))
        os.environ["DATABASE_URL"] = postgres.url()
        with running(sys.executable, "-m", "pgvector_rag", "--port=0", f"--corpus={corpus}") as backend:
            yield backend.addresses["listen"]
