"""Sentence embeddings from all-MiniLM-L6-v2, run by ONNX Runtime."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256


@dataclass(frozen=True)
class Embedding:
    vector: NDArray[np.float32]
    """Of length 1, so a dot product is a cosine."""
    tokens: int
    truncated: bool


class Model:
    def __init__(self, source: str) -> None:
        """`source` is a folder, or a Hugging Face repository, with tokenizer.json and onnx/model.onnx."""
        self.name = source
        tokenizer = Tokenizer.from_file(_locate(source, "tokenizer.json"))
        tokenizer.padding = None
        tokenizer.truncation = None
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        # Requests run side by side already; more threads for each would only spin.
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(_locate(source, "onnx/model.onnx"), options)

    def embed(self, text: str) -> Embedding:
        tokens = self._tokenizer.encode(text).ids
        # The last token marks the end, and stays.
        ids = np.array([[*tokens[:-1][: MAX_TOKENS - 1], tokens[-1]]], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = self._session.run(None, inputs)[0][0].mean(axis=0)
        return Embedding(mean / np.linalg.norm(mean), ids.size, len(tokens) > MAX_TOKENS)


def _locate(source: str, file: str) -> str:
    return str(Path(source, file)) if Path(source).is_dir() else hf_hub_download(source, file)
