"""`make pgvector-rag`: PostgreSQL, the example backend, a gateway and a feed, with a checked tour."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator

import psycopg
from demo import HIT, MISS, TOUR_FLAGS, Reply, expect, post, show
from scratch_postgres import ScratchPostgres
from services import ROOT, gateway, running

EXAMPLE = ROOT / "examples/pgvector-rag"
FEED = (str(ROOT / "dist/ragweir"), "feed", "postgres")
# A row becomes findable when it gets its embedding, and a new embedding is a change like any other.
TABLE = (
    *("--table=documents", "--column=body", "--tenant-column=tenant", "--namespace-column=collection"),
    *("--deleted-column=deleted_at", "--published-column=embedding"),
)
KEYS = {"acme": "acme-demo-key", "globex": "globex-demo-key"}
REFUNDS, PASSWORD = "Can I get my money back for an item?", "How do I reset my password?"
EDIT = "UPDATE documents SET body = replace(body, '30', '60') WHERE tenant = 'acme' AND id = 'refunds'"
SETTLED = """
    SELECT NOT EXISTS (SELECT FROM ragweir.outbox)
        AND NOT EXISTS (SELECT FROM documents WHERE embedded_md5 IS DISTINCT FROM md5(body))
"""


@contextlib.contextmanager
def feed(database: str, admin: str) -> Iterator[None]:
    subprocess.run([*FEED, "setup", *TABLE, "--apply", "--database", database], check=True, timeout=60)
    with subprocess.Popen([*FEED, "--database", database, "--admin", admin]) as process:
        try:
            yield
        finally:
            process.terminate()


def tour(listen: str, database: str) -> None:
    def ask(question: str, tenant: str = "acme") -> Reply:
        return post(listen, "/v1/ask", KEYS[tenant], {"question": question, "collection": "support"})

    print("\n1. Three questions, each asked twice")
    for question, tenant in [(REFUNDS, "acme"), (PASSWORD, "acme"), (REFUNDS, "globex")]:
        ask(question, tenant)
        show(f'   {tenant}: "{question}"', ask(question, tenant), HIT)

    print(f"\n2. Someone edits a row, and tells no one\n   {EDIT}")
    with psycopg.connect(database, autocommit=True) as connection:
        connection.execute(EDIT)
        deadline = time.monotonic() + 30
        while connection.execute(SETTLED).fetchone() != (True,):
            expect(time.monotonic() < deadline, "the feed to empty the outbox")
            time.sleep(0.05)

    edited = show("3. The answer that used the row is fetched again", ask(REFUNDS), MISS)
    expect("60 days" in edited.content["answer"], "the edited text")
    show("4. acme's other answer still hits", ask(PASSWORD), HIT)
    show("5. So does globex's, whose document has the same id", ask(REFUNDS, "globex"), HIT)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    keys = [f"--api-key={tenant}={key}" for tenant, key in KEYS.items()]
    flags = [*TOUR_FLAGS, "--admin=127.0.0.1:0", "--envoy-admin=127.0.0.1:0", *sys.argv[1:]]
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as parts:
        database = parts.enter_context(ScratchPostgres()).url()
        os.environ |= {"DATABASE_URL": database, "PYTHONPATH": str(EXAMPLE)}
        corpus = f"--corpus={EXAMPLE / 'corpus.jsonl'}"
        backend = parts.enter_context(running(sys.executable, "-m", "pgvector_rag", "--port=0", corpus))
        up = parts.enter_context(gateway(EXAMPLE / "policy.yaml", backend, *keys, *flags))
        parts.enter_context(feed(database, up.addresses["admin"]))
        tour(up.addresses["listen"], database)
        if os.environ.get("DEMO_EXIT") == "1":
            return
        print("\nStill running; Ctrl-C stops it and removes the database. Edit rows, and ask again:\n")
        print(f"  .tools/bin/psql {database}")
        print(
            f"  curl -i http://{up.addresses['listen']}/v1/ask -H 'authorization: Bearer {KEYS['acme']}' \\"
        )
        print("""    -H 'content-type: application/json' -d '{"question": "How long is the warranty?"}'""")
        sys.stdout.flush()
        sys.exit(up.process.wait())


if __name__ == "__main__":
    main()
