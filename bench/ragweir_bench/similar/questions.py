"""The labelled questions, and their vectors."""

import csv
import hashlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pgvector_rag.model import Model
from rig import ROOT

Vectors = dict[str, NDArray[np.float32]]


def read_labels(path: Path, text_column: str, label_column: str) -> dict[str, str]:
    """Each question's label. Repeats are left out, since the exact cache would answer them."""
    labels: dict[str, str] = {}
    with path.open(newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file, restval=""):
            if question := " ".join(row[text_column].split()):
                labels.setdefault(question, row[label_column])
    return labels


def embed(questions: list[str], model: str) -> Vectors:
    """Kept in .tools between runs, since embedding takes longer than a replay."""
    name = hashlib.sha256("\n".join([model, *questions]).encode()).hexdigest()[:16]
    kept = ROOT / f".tools/embeddings/{name}.npy"
    if not kept.exists():
        print(f"embedding {len(questions)} questions with {model}", flush=True)
        embedder = Model(model)
        vectors = np.array([embedder.embed(question).vector for question in questions])
        kept.parent.mkdir(parents=True, exist_ok=True)
        np.save(kept, vectors)
    return dict(zip(questions, np.load(kept), strict=True))


def load_vectors(questions: list[str], path: Path) -> Vectors:
    """From any model, as a NumPy file with a row for each distinct question."""
    rows = np.load(path).astype(np.float32)
    if rows.ndim != 2 or len(rows) != len(questions) or not (np.isfinite(rows).all() and rows.any(1).all()):
        raise ValueError(f"it must hold {len(questions)} finite vectors, none of them zero")
    return dict(zip(questions, rows / np.linalg.norm(rows, axis=1, keepdims=True), strict=True))
