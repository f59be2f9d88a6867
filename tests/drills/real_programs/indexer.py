# mypy: disable-error-code="import-not-found"
"""Runs in the indexers' own environment. For each line of JSON, it embeds and prints a corpus."""

import json
import sys
from typing import Any

from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import OpenAIEmbeddings
from llama_index.core import VectorStoreIndex
from llama_index.core.schema import TextNode
from llama_index.embeddings.openai import OpenAIEmbedding
from openai import OpenAI


def with_openai(texts: list[str], size: int, url: str, headers: dict[str, str]) -> list[Any]:
    create = OpenAI(base_url=url, api_key="none", default_headers=headers).embeddings.create
    batches = [create(model="minilm", input=texts[at : at + size]) for at in range(0, len(texts), size)]
    return [item.embedding for batch in batches for item in batch.data]


def with_langchain(texts: list[str], size: int, url: str, headers: dict[str, str]) -> list[Any]:
    # As for any server but OpenAI's, whose tokens it would otherwise send in place of texts.
    settings = {"check_embedding_ctx_length": False, "api_key": "none", "default_headers": headers}
    store = InMemoryVectorStore(OpenAIEmbeddings(model="minilm", base_url=url, chunk_size=size, **settings))
    return [store.store[name]["vector"] for name in store.add_texts(texts)]


def with_llama_index(texts: list[str], size: int, url: str, headers: dict[str, str]) -> list[Any]:
    settings: dict[str, Any] = {"api_key": "none", "default_headers": headers, "embed_batch_size": size}
    # One core can take longer over a large batch than the default minute, after which the client asks again.
    model = OpenAIEmbedding(model_name="minilm", api_base=url, timeout=600, **settings)
    nodes = [TextNode(text=text) for text in texts]
    index = VectorStoreIndex(nodes, embed_model=model)
    return [index.vector_store.get(node.node_id) for node in nodes]


for line in sys.stdin:
    client, *arguments = json.loads(line)
    index = {"openai": with_openai, "LangChain": with_langchain, "LlamaIndex": with_llama_index}[client]
    print(json.dumps(index(*arguments)), flush=True)
