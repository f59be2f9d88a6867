"""examples/pgvector-rag, with the real embedding model."""

import base64
import json
import subprocess
import sys

import numpy as np
import pytest
from harness import ROOT, eventually
from harness.client import http_client
from harness.feed import Feed
from harness.library import is_stored
from pgvector_demo import SETTLED, TABLE
from rig.gateway import PGVECTOR_EXAMPLE as EXAMPLE
from rig.gateway import pgvector_backend
from rig.processes import environment

MODULES = {"PYTHONPATH": str(EXAMPLE)}


@pytest.mark.slow
def test_the_tour_edits_a_row_and_only_its_answer_changes():
    command = [sys.executable, ROOT / "scripts/pgvector_demo.py", "--listen=127.0.0.1:0"]
    variables = {"DEMO_EXIT": "1", "PYTHONPATH": str(ROOT / "tests")}
    tour = subprocess.run(command, env=environment(variables), capture_output=True, text=True, timeout=110)
    assert tour.returncode == 0, tour.stdout + tour.stderr
    assert (
        tour.stdout.index("within 30 days")
        < tour.stdout.index("UPDATE")
        < tour.stdout.index("within 60 days")
    )


@pytest.mark.slow
async def test_another_corpus_follows_inserts_and_soft_deletes(stack, database, tmp_path):
    corpus = tmp_path / "corpus.jsonl"
    corpus.write_text(json.dumps({"tenant": "acme", "id": 1, "body": "Otters eat fish and crayfish."}) + "\n")
    backend = pgvector_backend(stack.launcher, database.url, corpus)
    gateway = await stack.up((EXAMPLE / "policy.yaml").read_text(), backend=backend)
    database.watch(*TABLE)
    Feed(stack, gateway.admin, "postgres", "--database", database.url)
    otters, trains = "What is an otter's diet?", "When does the last train leave?"

    async def cited(text):
        await eventually(lambda: database.run(SETTLED) == [(True,)])
        sources = (await gateway.ask(text)).json["sources"]
        assert await is_stored(gateway, text)
        return [source["id"] for source in sources]

    assert (await cited(otters), await cited(trains)) == (["1"], [])
    database.run(
        "INSERT INTO documents VALUES ('acme', '2', 'default', 'The final train departs at midnight.')"
    )
    assert await cited(trains) == ["2"]
    database.run("UPDATE documents SET deleted_at = now() WHERE id = '1'")
    assert await cited(otters) == []


@pytest.mark.slow
async def test_the_embeddings_endpoint_runs_alone_and_speaks_as_openai_does(stack):
    server = stack.run(sys.executable, "-m", "pgvector_rag.embeddings", "--port=0", env=MODULES)
    url = f"http://{(await server.announced())['listen']}/v1/embeddings"
    texts = ["How do I reset my password?", "I forgot my password", "Otters eat fish"]
    async with http_client() as http:
        reply = (await http.post(url, json={"model": "any", "input": texts})).json()
        asked, near, far = (np.array(item["embedding"]) for item in reply["data"])
        assert asked.shape == (384,)
        assert np.isclose(asked @ asked, 1)
        assert asked @ near > 0.7 > 0.2 > asked @ far
        assert reply["usage"]["total_tokens"] > len(texts)

        packed = (await http.post(url, json={"input": texts[0], "encoding_format": "base64"})).json()
        assert np.allclose(np.frombuffer(base64.b64decode(packed["data"][0]["embedding"]), "<f4"), asked)

        for body in [{"input": []}, {"input": ""}, {"input": "word " * 300}, {"input": "a", "dimensions": 8}]:
            refused = await http.post(url, json=body)
            assert refused.status_code == 400, body
            assert list(body)[-1] in refused.json()["error"]["message"]
