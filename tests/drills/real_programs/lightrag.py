"""LightRAG's server, called over HTTP. Its models run in llama.cpp, which tells what they used."""

import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import yaml
from rig import ROOT
from rig.processes import free_port

from .clients import plain_call
from .gateway import Gateway, in_front_of, recipe
from .llama_server import chat_server, embedding_server, tokens_used
from .models import EMBEDDING_SIZE
from .repeats import Repeats, Reply
from .report import Report
from .servers import PATIENCE, Server, serving, wait_until

WEIR, LOCK = "How high is the weir at Marlow?", "When does the lock at Sonning open?"
OFF_TOPIC = "Quantum zebra cookbook?"
TOLERANCE = 0.05
AS_TO_OLLAMA = {
    "model": "lightrag:latest",
    "messages": [{"role": "user", "content": f"/naive {WEIR}"}],
    "stream": False,
}


class LightRag:
    """One tenant's client."""

    def __init__(self, gateway: Gateway, tenant: str) -> None:
        self.http = httpx.Client(base_url=gateway.url, headers={"x-tenant-id": tenant}, timeout=PATIENCE)

    def query(self, question: str, path: str = "/query", **fields: Any) -> Reply:
        response = self.http.post(
            path, json={"query": question, "mode": "naive", **fields}
        ).raise_for_status()
        return Reply(response.headers["cache-status"], [json.loads(line) for line in response.iter_lines()])

    def ask_aloud(self, question: str) -> Reply:
        reply = self.query(question)
        print(f"> {question}\n  {text(reply)!r} from {sources(reply)}\n  Cache-Status: {reply.cache_status}")
        return reply

    def documents(self) -> dict[str, Any]:
        listed = self.http.post("/documents/paginated", json={}).raise_for_status().json()["documents"]
        return {document["file_path"]: document for document in listed}

    def is_idle(self) -> bool:
        return not self.http.get("/documents/pipeline_status").raise_for_status().json()["busy"]

    def put(self, name: str, content: str) -> None:
        """LightRAG has no update: a document is deleted and added again, each in the background."""
        print(f"Writing {name}: {content}", flush=True)
        if old := self.documents().get(name):
            request = {"doc_ids": [old["id"]], "delete_file": True}
            self.http.request("DELETE", "/documents/delete_document", json=request).raise_for_status()
            wait_until(lambda: name not in self.documents() and self.is_idle(), f"{name} is deleted")
        self.http.post("/documents/upload", files={"file": (name, content.encode())}).raise_for_status()
        wait_until(
            lambda: self.documents().get(name, {}).get("status") == "processed" and self.is_idle(),
            f"{name} is indexed",
        )


def text(reply: Reply) -> str:
    return "".join(part.get("response", "") for part in reply.parts)


def sources(reply: Reply) -> list[str]:
    return [reference["file_path"] for part in reply.parts for reference in part.get("references") or []]


def run(report: Report) -> None:
    with (
        chat_server() as model,
        embedding_server() as embeddings,
        lightrag_server(model, embeddings) as server,
        in_front_of(server, recipe("lightrag")) as gateway,
    ):
        rag, repeats = LightRag(gateway, "acme"), Repeats(report, gateway, partial(tokens_used, model))
        report.begin("LightRAG", rag.http.get("/health").json()["core_version"])
        repeats.free("no documents yet", partial(rag.query, WEIR))
        charged = gateway.charged()
        rag.put("marlow.md", "The weir at Marlow is 2 metres high.")
        rag.put("sonning.md", "The lock at Sonning opens at nine in the morning.")
        report.no_charge("uploading documents", "", tokens_used(model), gateway.charged() - charged)
        print("\nA question, and its hit")
        repeats.cached("/query", partial(rag.ask_aloud, WEIR), TOLERANCE)
        print("\nA document changes")
        check_purge(repeats, rag)
        print("\nA tenant reaches its token limit")
        check_limit(repeats, model)
        print("\nOther requests")
        check_other_questions(repeats, rag)
        check_free_calls(repeats, rag)
        check_retrieval(repeats, rag)
        check_default_mode(report, server, model)
        model.stop()
        repeats.free("its model is down", partial(rag.query, "Is the weir at Marlow high?"))
        repeats.free("its model is down, mode mix", partial(rag.query, LOCK, mode="mix"))


@contextmanager
def lightrag_server(model: Server, embeddings: Server) -> Iterator[Server]:
    port = free_port()
    settings = {
        "HOST": "127.0.0.1",
        "PORT": str(port),
        "TIKTOKEN_CACHE_DIR": str(ROOT / ".tools/tiktoken"),
        "LLM_BINDING": "openai",
        "LLM_BINDING_HOST": f"http://{model.address}/v1",
        "LLM_BINDING_API_KEY": "none",
        "LLM_MODEL": "smollm2",
        "OPENAI_LLM_MAX_TOKENS": "16",
        "OPENAI_LLM_TEMPERATURE": "0",
        "EMBEDDING_BINDING": "openai",
        "EMBEDDING_BINDING_HOST": f"http://{embeddings.address}/v1",
        "EMBEDDING_BINDING_API_KEY": "none",
        "EMBEDDING_MODEL": "minilm",
        "EMBEDDING_DIM": str(EMBEDDING_SIZE),
        # Its own cache of answers would hide whose hit it was.
        "ENABLE_LLM_CACHE": "false",
        # `!` skips the knowledge graph, which a model this small cannot extract.
        "LIGHTRAG_PARSER": "*:legacy-!",
        "CHUNK_TOP_K": "1",
    }
    with serving("lightrag", ["lightrag-server"], port, "/health", settings) as server:
        yield server


def check_purge(repeats: Repeats, rag: LightRag) -> None:
    expect = repeats.report.expect
    rag.ask_aloud(LOCK)
    rag.put("marlow.md", "The weir at Marlow is 3 metres high.")
    old = rag.ask_aloud(WEIR)
    expect(old.is_hit and "2 metres" in text(old), "the old answer is served until the purge")
    print("$ ragweir purge --tenant '*' --document marlow.md", flush=True)
    repeats.gateway.purge("--tenant", "*", "--document", "marlow.md")
    new = rag.ask_aloud(WEIR)
    expect(not new.is_hit and "3 metres" in text(new), "the purge brings the new answer")
    expect(sources(new) == ["marlow.md"], "the new answer names the changed document")
    expect(rag.ask_aloud(LOCK).is_hit, "the purge spares an answer from another document")


def check_limit(repeats: Repeats, model: Server) -> None:
    allowance = yaml.safe_load(recipe("lightrag").read_text())["tenants"]["trial"]["tokens"]["llm_tokens"]
    limit, trial = int(allowance.split("/")[0]), LightRag(repeats.gateway, "trial")
    used, charged = tokens_used(model), repeats.gateway.charged()
    questions = [f"How high is the weir at Marlow on day {day}?" for day in range(1, 7)]
    answered, status = 0, 200
    for question in questions:
        try:
            trial.query(question)
        except httpx.HTTPStatusError as error:
            status = error.response.status_code
            print(f"> {question}\n  {status} {error.response.text}")
            break
        answered += 1
        print(
            f"> {question}\n  The model has used {tokens_used(model) - used} tokens of {allowance}",
            flush=True,
        )
    used, charged = tokens_used(model) - used, repeats.gateway.charged() - charged
    repeats.report.charge(f"{answered} questions, on a limit of {limit}", "", used, charged, TOLERANCE)
    repeats.report.expect(status == 429, "the token limit refuses a question")
    repeats.report.expect(
        limit - used / max(answered, 1) < used <= limit, "it refuses the first question that would not fit"
    )
    repeats.report.expect(trial.query(questions[0]).is_hit, "a tenant out of tokens still gets its hits")
    repeats.report.expect("marlow.md" in trial.documents(), "it can still list the documents")
    status = trial.http.post("/api/chat", json=AS_TO_OLLAMA).status_code
    repeats.report.expect(status == 429, f"it is refused on /api/chat too ({status})")


def check_other_questions(repeats: Repeats, rag: LightRag) -> None:
    check = partial(repeats.cached, within=TOLERANCE)
    check("/query/stream", partial(rag.query, WEIR, "/query/stream"))
    for path in ("/query", "/query/stream"):
        hit = check(f"{path}, no references", partial(rag.query, WEIR, path, include_references=False))
        # An answer that found nothing is kept for seconds only, and this one merely does not say.
        status = rag.query(WEIR, path, include_references=False).cache_status
        ttl = re.search(r"ttl=(\d+)", status)
        repeats.report.expect(
            not sources(hit) and ttl is not None and int(ttl[1]) > 600,
            f"{path} without references gets the full TTL ({status})",
        )
    repeats.crowded("/query", partial(rag.query, "How high is Marlow's weir?"), TOLERANCE)
    repeats.uncached("/api/chat", plain_call(f"{repeats.gateway.url}/api/chat", AS_TO_OLLAMA), TOLERANCE)


def check_free_calls(repeats: Repeats, rag: LightRag) -> None:
    url = repeats.gateway.url
    repeats.free("/health", plain_call(f"{url}/health"))
    repeats.free("/documents/status_counts", plain_call(f"{url}/documents/status_counts"))
    repeats.free("/documents/paginated", plain_call(f"{url}/documents/paginated", {}))
    repeats.free("only_need_context", partial(rag.query, WEIR, only_need_context=True))
    for path in ("/query", "/query/stream"):
        repeats.free(f"{path}, nothing found", partial(rag.query, OFF_TOPIC, path))
    repeats.free("nothing found, no references", partial(rag.query, OFF_TOPIC, include_references=False))


def check_retrieval(repeats: Repeats, rag: LightRag) -> None:
    """No answer is written. Mode `mix` has still asked the model for keywords, and `naive` has not."""
    retrieve = partial(rag.query, WEIR, "/query/data")
    (miss, hit), used, charged = repeats.measure(lambda: [retrieve(), retrieve()])
    repeats.report.expect(not miss.is_hit and hit.is_hit, "/query/data misses, then hits")
    repeats.report.no_charge("/query/data", hit.outcome, used, charged)
    repeats.cached("/query/data, mode mix", partial(retrieve, mode="mix"), within=0.1)
    repeats.uncached("/query, mode mix, nothing found", partial(rag.query, OFF_TOPIC, mode="mix"), within=0.1)


def check_default_mode(report: Report, server: Server, model: Server) -> None:
    """Mode `mix` calls the model twice, which the preset's own `context_tokens` allows for."""
    policy = yaml.safe_load(recipe("lightrag").read_text())
    for route in policy["routes"]:
        del route["context_tokens"]
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "policy.yaml")
        file.write_text(yaml.safe_dump(policy))
        with in_front_of(server, file) as gateway:
            repeats = Repeats(report, gateway, partial(tokens_used, model))
            ask = partial(LightRag(gateway, "acme").query, WEIR, mode="mix")
            repeats.cached("/query, mode mix, default context_tokens", ask, TOLERANCE)
