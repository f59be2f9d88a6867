"""Answers POST /v1/ask from the documents table in $DATABASE_URL, and serves POST /v1/embeddings."""

import logging
import os
import sys
import threading
import time
from pathlib import Path
from typing import Annotated

import psycopg
from fastapi import FastAPI, Header
from psycopg_pool import ConnectionPool
from pydantic import BaseModel, Field

from pgvector_rag.corpus import CorpusError, Text, read_corpus
from pgvector_rag.embeddings import embeddings_app
from pgvector_rag.model import Model
from pgvector_rag.serve import serve, server_flags
from pgvector_rag.store import Source, Store

EMBED_EVERY_SECONDS = 0.5


class Question(BaseModel):
    question: Annotated[str, Field(min_length=1, max_length=20_000)]
    collection: Text | None = None


class Answer(BaseModel):
    answer: str
    sources: list[Source]


def rag_app(model: Model, store: Store) -> FastAPI:
    app = embeddings_app(model)

    @app.post("/v1/ask")
    def ask(question: Question, x_tenant_id: Annotated[str, Header()]) -> Answer:
        """The answer is the nearest passage. A full backend would hand `sources` to an LLM here."""
        sources = store.search(x_tenant_id, question.collection, question.question)
        return Answer(answer=sources[0].body if sources else "No document covers that.", sources=sources)

    return app


def keep_embedding(store: Store) -> None:
    while True:
        time.sleep(EMBED_EVERY_SECONDS)
        try:
            store.embed_changes()
        except psycopg.Error as error:
            logging.warning("cannot embed changed rows yet: %s", error)


def main() -> None:
    flags = server_flags(__doc__, port=8000)
    flags.add_argument("--corpus", type=Path, help="a JSON Lines file of documents to add or replace first")
    arguments = flags.parse_args()
    url = os.environ.get("DATABASE_URL") or sys.exit("set DATABASE_URL to a PostgreSQL that has pgvector")
    model = Model(arguments.model)
    settings = {"autocommit": True, "connect_timeout": 5, "options": "-c statement_timeout=30s"}
    with ConnectionPool(url, kwargs=settings, timeout=10, check=ConnectionPool.check_connection) as pool:
        store = Store(pool, model)
        try:
            store.create_table()
            if arguments.corpus:
                store.load(read_corpus(arguments.corpus))
            store.embed_changes()
        except (CorpusError, OSError, psycopg.Error) as error:
            sys.exit(f"error: {error}")
        threading.Thread(target=keep_embedding, args=[store], daemon=True).start()
        serve(rag_app(model, store), arguments.port)


if __name__ == "__main__":
    main()
