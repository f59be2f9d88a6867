"""The servers behind the gateway: an embeddings endpoint, and either of two backends."""

import json
from collections import defaultdict

from rig.backend import Answer, Backend, Call
from rig.gateway import pgvector_backend
from rig.postgres import ScratchPostgres
from rig.processes import Launcher

from ragweir_bench.similar.questions import Vectors

TENANT = "acme"
QUESTIONS_IN_A_DOCUMENT = 5


def local_server(vectors: Vectors, labels: dict[str, str], model: str) -> Backend:
    """Serves the model's vectors, and answers whose one document is the question's label."""

    def content(call: Call) -> object:
        if call.path == "/v1/embeddings":
            return {"model": model, "data": [{"embedding": vectors[call.json["input"]].tolist()}]}
        return {"sources": [{"id": labels[call.json["question"]]}]}

    return Backend(Answer(content), keeps_calls=False)


def hold_out(questions: list[str], labels: dict[str, str]) -> tuple[dict[str, str], list[str]]:
    """A document for each label, of its name and its first questions; and the other questions."""
    taken: dict[str, list[str]] = defaultdict(list)
    rest: list[str] = []
    for question in questions:
        own = taken[labels[question]]
        (own if len(own) < QUESTIONS_IN_A_DOCUMENT else rest).append(question)
    return {label: " ".join([f"{label.replace('_', ' ')}.", *own]) for label, own in taken.items()}, rest


def retrieving_from(launcher: Launcher, documents: dict[str, str]) -> str:
    """The address of the pgvector example, with these as its corpus."""
    rows = ({"tenant": TENANT, "id": name, "body": body} for name, body in documents.items())
    corpus = launcher.write("corpus.jsonl", "\n".join(map(json.dumps, rows)))
    return pgvector_backend(launcher, launcher.enter_context(ScratchPostgres()).url(), corpus)
