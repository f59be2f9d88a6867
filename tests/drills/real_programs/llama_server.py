"""llama.cpp's server with either model, and its own record of the tokens that it handled."""

import re
from contextlib import AbstractContextManager
from pathlib import Path

from rig.processes import free_port

from .models import chat_model, embedding_model
from .servers import Server, serving, wait_until


def chat_server(slots: int = 1, name: str = "llama-chat") -> AbstractContextManager[Server]:
    template = Path(__file__).with_name("chatml.jinja")
    flags = ("--parallel", str(slots), "--ctx-size", str(2048 * slots), "--chat-template-file", template)
    return llama_server(name, chat_model(), *flags)


def embedding_server() -> AbstractContextManager[Server]:
    return llama_server("llama-embeddings", embedding_model(), "--parallel", "1", "--embeddings")


def llama_server(name: str, model: Path, *flags: str | Path) -> AbstractContextManager[Server]:
    port = free_port()
    command: list[str | Path] = ["llama-server", "--model", model, "--host", "127.0.0.1", "--port", str(port)]
    command += ["--threads", "1", *flags]
    return serving(name, command, port, "/health", {"MKL_NUM_THREADS": "1"})


def tokens_used(chat: Server) -> int:
    """Prompts and answers so far. Its /metrics would leave out what it took from its own prompt cache."""

    def is_idle() -> bool:
        log = chat.process.log
        return log.count("processing task") == log.count("stop processing")

    wait_until(is_idle, "llama.cpp is idle")
    contexts = re.findall(r"stop processing: n_tokens = (\d+)", chat.process.log)
    # An answer's last token is generated, but never enters the context.
    return sum(int(tokens) + 1 for tokens in contexts)
