"""The documents table. Nothing here knows of the cache, beyond reporting each row's version."""

from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files

from psycopg.rows import class_row
from psycopg_pool import ConnectionPool

from pgvector_rag.corpus import Document
from pgvector_rag.model import Model

SOURCES = 3
LEAST_SIMILARITY = 0.3
EMBED_AT_ONCE = 64

UPSERT = """
    INSERT INTO documents (tenant, id, collection, body) VALUES (%(tenant)s, %(id)s, %(collection)s, %(body)s)
    ON CONFLICT (tenant, id) DO UPDATE SET collection = excluded.collection, body = excluded.body
"""
# An exact search within one tenant. Past some 100,000 rows a tenant, add an HNSW index.
SEARCH = """
    SELECT id, cache_version AS version, body, 1 - (embedding <=> %(vector)s::vector) AS similarity
    FROM documents
    WHERE tenant = %(tenant)s AND collection = coalesce(%(collection)s, collection)
        AND deleted_at IS NULL AND embedding IS NOT NULL
    ORDER BY embedding <=> %(vector)s::vector, id LIMIT %(sources)s
"""
CHANGED = """
    SELECT tenant, id, body, md5(body) FROM documents WHERE embedded_md5 IS DISTINCT FROM md5(body) LIMIT %s
"""
SET_EMBEDDING = "UPDATE documents SET embedding = %s::vector, embedded_md5 = %s WHERE tenant = %s AND id = %s"


@dataclass(frozen=True)
class Source:
    id: str
    version: int
    body: str
    similarity: float


class Store:
    def __init__(self, pool: ConnectionPool, model: Model) -> None:
        self._pool, self._model = pool, model

    def create_table(self) -> None:
        with self._pool.connection() as connection:
            connection.execute(files("pgvector_rag").joinpath("schema.sql").read_bytes())

    def load(self, documents: Iterable[Document]) -> None:
        """Adds or replaces all of them, or none."""
        with self._pool.connection() as connection, connection.transaction():
            connection.cursor().executemany(UPSERT, (document.model_dump() for document in documents))

    def embed_changes(self) -> None:
        """Embeds each row whose body is new. Until then, an edited row keeps its old vector."""
        with self._pool.connection() as connection:
            while rows := connection.execute(CHANGED, [EMBED_AT_ONCE]).fetchall():
                for tenant, document, body, md5 in rows:
                    connection.execute(SET_EMBEDDING, [self._vector(body), md5, tenant, document])

    def search(self, tenant: str, collection: str | None, question: str) -> list[Source]:
        query = {
            "tenant": tenant,
            "collection": collection,
            "vector": self._vector(question),
            "sources": SOURCES,
        }
        with self._pool.connection() as connection:
            nearest = connection.cursor(row_factory=class_row(Source)).execute(SEARCH, query).fetchall()
        return [source for source in nearest if source.similarity >= LEAST_SIMILARITY]

    def _vector(self, text: str) -> str:
        return str(self._model.embed(text).vector.tolist())
