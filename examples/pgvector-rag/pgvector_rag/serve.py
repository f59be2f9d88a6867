"""What the two servers share: their flags, and starting up."""

import argparse
import socket

import uvicorn
from fastapi import FastAPI

from pgvector_rag.model import DEFAULT_MODEL


def server_flags(description: str | None, port: int) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("--port", type=int, default=port, help="on loopback; 0 takes a free one")
    flags.add_argument("--model", default=DEFAULT_MODEL, help="a Hugging Face repository, or a folder")
    return flags


def serve(app: FastAPI, port: int) -> None:
    """Loopback only: neither server authenticates its callers."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        # Accepted sockets inherit it. Without it, each reply waits 40 ms between its head and its body.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        print(f"ready listen=127.0.0.1:{listener.getsockname()[1]}", flush=True)
        # Idle connections outlast Envoy's, which could otherwise pick one that is just closing.
        config = uvicorn.Config(
            app, log_level="warning", timeout_keep_alive=3700, timeout_graceful_shutdown=5
        )
        uvicorn.Server(config).run([listener])
