"""An OpenAI-compatible POST /v1/embeddings. Run alone, it needs no database."""

import base64
from typing import Annotated, Literal

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field

from pgvector_rag.model import MAX_TOKENS, Embedding, Model
from pgvector_rag.serve import serve, server_flags

Text = Annotated[str, Field(min_length=1, max_length=20_000)]


class EmbeddingsRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    input: Text | Annotated[list[Text], Field(min_length=1, max_length=256)]
    encoding_format: Literal["float", "base64"] = "float"
    # OpenAI's clients send these. There is one model, which the reply names.
    model: str | None = None
    user: str | None = None


def refusal(message: str, code: str) -> JSONResponse:
    return JSONResponse({"error": {"message": message, "type": "invalid_request_error", "code": code}}, 400)


def embeddings_app(model: Model) -> FastAPI:
    app = FastAPI()

    @app.exception_handler(RequestValidationError)
    def refuse(_: Request, error: RequestValidationError) -> JSONResponse:
        fault = error.errors()[0]
        return refusal(f"{'.'.join(map(str, fault['loc'][:2]))}: {fault['msg']}", "invalid_request")

    @app.post("/v1/embeddings")
    def embed(request: EmbeddingsRequest) -> JSONResponse:
        texts = [request.input] if isinstance(request.input, str) else request.input
        embeddings = [model.embed(text) for text in texts]
        # Two texts that differ only past the cut would get one vector.
        if any(embedding.truncated for embedding in embeddings):
            return refusal(f"input: longer than {MAX_TOKENS} tokens", "context_length_exceeded")
        data = [
            {"object": "embedding", "index": index, "embedding": encode(embedding, request.encoding_format)}
            for index, embedding in enumerate(embeddings)
        ]
        tokens = sum(embedding.tokens for embedding in embeddings)
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return JSONResponse({"object": "list", "model": model.name, "data": data, "usage": usage})

    return app


def encode(embedding: Embedding, encoding_format: str) -> str | list[float]:
    if encoding_format == "base64":
        return base64.b64encode(embedding.vector.astype("<f4").tobytes()).decode()
    return [float(value) for value in embedding.vector]


if __name__ == "__main__":
    arguments = server_flags(__doc__, port=8001).parse_args()
    serve(embeddings_app(Model(arguments.model)), arguments.port)
