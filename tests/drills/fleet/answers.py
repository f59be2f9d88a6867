"""Answers that are each unlike any other, and are written into the history."""

import itertools
import json
import random
import time

from rig import backend

from fleet.history import Answer, History, Question, digest

# Longer than a purge takes, so that some fills begin before a purge and end after it.
SLOW = 0.6
QUICK = 0.01


def recording_backend(history: History) -> backend.Backend:
    """It answers negative question numbers at once."""
    serials = itertools.count()

    def answer(call: backend.Call) -> backend.Answer:
        question = Question(call.headers["x-tenant-id"], int(call.json["question"]))
        content = {
            "serial": next(serials),
            "answer": "weir " * random.choice([20, 200, 2000]),
            "sources": [{"id": question.document}],
            "usage": {"total_tokens": (tokens := random.randrange(10, 100))},
            "model": history.model,
        }
        history.tokens[history.model] += tokens
        chunks, headers = [json.dumps(content).encode()], {"content-type": "application/json"}
        if question.streamed:
            chunks, headers = [b"data: %b\n\n" % chunks[0], b"data: [DONE]\n\n"], {}
        history.answers[digest(b"".join(chunks))] = Answer(question, time.monotonic())
        seconds = 0 if question.number < 0 else SLOW if random.random() < 0.1 else QUICK
        return backend.Answer(chunks=chunks, headers=headers, delay=seconds / 2, chunk_delay=seconds / 2)

    return backend.Backend(answer, keeps_calls=False)
