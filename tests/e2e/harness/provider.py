"""One account at a provider, which keeps objects as OpenAI's and Anthropic's APIs do.

Like them, it serves any object to whoever has the account's key. It notes each tenant that reached another's.
"""

import email
import gzip
import itertools
import json
import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from rig.backend import Answer

from harness.wire import chat_completion, message, response, sse, typed

ID = re.compile(r"(?:resp|msg|conv|file|vs|chatcmpl|msgbatch|cntr|upload|part)[-_]kept\d+")
PREFIXES = {
    "responses": "resp_",
    "conversations": "conv_",
    "files": "file-",
    "vector_stores": "vs_",
    "completions": "chatcmpl-",
    "batches": "msgbatch_",
    "containers": "cntr_",
    "uploads": "upload_",
    "parts": "part_",
}


@dataclass
class Kept:
    maker: str | None
    text: str
    shown: dict = field(default_factory=dict)


def body_of(call):
    """JSON, or a form's fields."""
    body = gzip.decompress(call.body) if call.headers.get("content-encoding") == "gzip" else call.body
    kind = call.headers.get("content-type", "")
    if not kind.startswith("multipart/"):
        return json.loads(body or "{}")
    parts = email.message_from_bytes(f"content-type: {kind}\r\n\r\n".encode() + body).get_payload()
    return {part.get_param("name", header="content-disposition"): part.get_payload() for part in parts}


class Provider:
    """A Backend's `default`. An answer's text is its prompt, after that of each object which it names."""

    def __init__(self, first_number=1):
        self.objects, self.trespasses = {}, []
        self._numbers = itertools.count(first_number)

    def keep(self, prefix, maker, text=""):
        id = f"{prefix}kept{next(self._numbers)}"
        self.objects[id] = Kept(maker, text)
        return id

    def __call__(self, call):
        tenant, body = call.headers.get("x-tenant-id"), body_of(call)
        named = ID.findall(unquote(call.path) + json.dumps(body))
        if missing := [id for id in named if id not in self.objects]:
            return Answer({"error": {"message": f"The provider has no {missing[0]}."}}, status=404)
        self.trespasses += [(tenant, id) for id in named if self.objects[id].maker not in (tenant, None)]
        *_, before, last = ["", *urlsplit(call.path).path.split("/")]
        if ID.fullmatch(last):
            return self._one(call.method, last)
        if last == "content":
            return Answer(self.objects[before].text.encode())
        if call.method == "GET":
            return Answer({"object": "list", "data": [], "has_more": False})
        prompt = body.get("file") or body.get("input") or body.get("messages", [{}])[0].get("content")
        texts = [*(self.objects[id].text for id in named), prompt if isinstance(prompt, str) else ""]
        return self._make(last, tenant, " ".join(filter(None, texts)), body)

    def _one(self, method, id):
        if method == "DELETE":
            del self.objects[id]
            return Answer({"id": id, "deleted": True})
        return Answer(self.objects[id].shown)

    def _make(self, collection, tenant, text, body):
        if collection == "messages":
            return Answer(
                message([{"type": "text", "text": text}], "end_turn", input_tokens=5, output_tokens=5)
            )
        if collection == "complete":
            return Answer({"object": "upload", "file": {"id": self.keep("file-", tenant, text)}})
        if collection not in PREFIXES:
            return Answer({"input_tokens": 5, "results": [], "data": []})
        id = self.keep(PREFIXES[collection], tenant, text)
        shown = self.objects[id].shown = {"id": id}
        if collection == "completions":
            shown |= chat_completion(10, content=text) | {"id": id}
        if collection == "responses":
            shown |= response(text, id=id)
            shown["output"][0]["id"] = self.keep("msg_", tenant, text)
            if conversation := body.get("conversation"):
                self.objects[ID.search(str(conversation))[0]].text = text
            if body.get("stream"):
                return sse(
                    typed("response.created", response=shown | {"status": "in_progress", "output": []}),
                    typed("response.output_item.done", output_index=0, item=shown["output"][0]),
                    typed("response.completed", response=shown),
                )
        return Answer(shown)
