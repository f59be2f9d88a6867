"""A backend that reads each request whole, and streams its answer event by event if it is asked to."""

import asyncio
import contextlib
import json
import random
import re
import string

from ragweir_bench.traffic import ANSWER, MODEL, WORDS

EVENTS, SECONDS_AN_EVENT = 200, 0.001
JSON_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


def chunk(data: str) -> bytes:
    event = f"data: {data}\n\n".encode()
    return b"%x\r\n%b\r\n" % (len(event), event)


def stream(has_usage: bool) -> list[bytes]:
    """With the members that OpenAI's events have, its random padding too."""

    def event(choices: list[dict[str, object]], usage: object = None) -> bytes:
        fields = {"id": "chatcmpl-benchmark", "object": "chat.completion.chunk", "created": 1_700_000_000}
        fields |= {"model": MODEL, "service_tier": "default", "system_fingerprint": "fp_0123456789"}
        padding = "".join(chance.choices(string.ascii_letters, k=chance.randrange(12)))
        return chunk(
            json.dumps(
                fields | {"choices": choices, "usage": usage, "obfuscation": padding}, separators=(",", ":")
            )
        )

    def choice(delta: dict[str, str], finish_reason: str | None = None) -> list[dict[str, object]]:
        return [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}]

    chance = random.Random(1)
    words = chance.choices([*(f" {word}" for word in WORDS.split()), ",", ".", ".\n\n", " “"], k=EVENTS - 2)
    events = [event(choice({"role": "assistant", "content": ""}))]
    events += [event(choice({"content": word})) for word in words]
    usage = {"prompt_tokens": 8000, "completion_tokens": EVENTS, "total_tokens": 8000 + EVENTS}
    ending = event(choice({}, "stop")) + event([], usage) * has_usage + chunk("[DONE]") + b"0\r\n\r\n"
    return [*events, ending]


async def main() -> None:
    streams, calls = {wanted: stream(wanted) for wanted in (False, True)}, 0

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        nonlocal calls
        with contextlib.closing(writer), contextlib.suppress(EOFError, ConnectionError):
            while True:
                length = re.search(
                    rb"content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"), re.IGNORECASE
                )
                body = await reader.readexactly(int(length[1]) if length else 0)
                calls += bool(body)
                if not re.search(rb'"stream": ?true', body[:400] + body[-400:]):
                    answer = (ANSWER if body else str(calls)).encode()
                    writer.write(JSON_HEAD % len(answer) + answer)
                    continue
                for number, event in enumerate(streams[b"include_usage" in body]):
                    writer.write(STREAM_HEAD * (number == 0) + event)
                    await asyncio.sleep(SECONDS_AN_EVENT)

    server = await asyncio.start_server(serve, "127.0.0.1", 0, limit=1 << 20)
    print(f"ready listen=127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
