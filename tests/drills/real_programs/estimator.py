"""Prints the filter's estimates of some prompts beside the counts of two real tokenizers."""

import json
import re
import subprocess
import tomllib
from typing import Any

from huggingface_hub import hf_hub_download
from rig import DIST, ROOT
from tokenizers import Tokenizer

from .clients import chat, openai_client
from .gateway import recipe
from .llama_server import chat_server
from .report import Report
from .servers import Server

MULTILINGUAL = "FacebookAI/xlm-roberta-base"


def run(_: Report) -> None:
    with chat_server() as model:
        compare(model)


def estimate(request: dict[str, Any]) -> int:
    flags = ["--path=/v1/chat/completions", "--header=x-tenant-id: acme", f"--body={json.dumps(request)}"]
    printed = subprocess.check_output(
        [DIST / "ragweir", "explain", "--policy", recipe("llama-cpp"), *flags], text=True
    )
    return int(re.findall(r"(\d+) estimated for the prompt", printed)[0])


def compare(model: Server) -> None:
    multilingual = Tokenizer.from_file(hf_hub_download(MULTILINGUAL, "tokenizer.json")).compile()
    create = openai_client(f"http://{model.address}").chat.completions.create
    print("\nPrompt              Estimate  Server's count  Error  XLM-R's count  Error")
    for name, text in tomllib.loads(
        (ROOT / "tests/drills/real_programs/estimator_texts.toml").read_text()
    ).items():
        turns = [text] if isinstance(text, str) else text
        request = chat(*turns, max_tokens=1)
        guess, counted = estimate(request), create(**request).usage.prompt_tokens
        # It marks each text's start and end. ChatML takes three tokens more, and four to begin the reply.
        other = sum(len(multilingual.encode(turn).ids) + 3 for turn in turns) + 4
        errors = [f"{guess / count - 1:+.0%}" for count in (counted, other)]
        print(f"{name:19} {guess:8}  {counted:14}  {errors[0]:>5}  {other:13}  {errors[1]:>5}", flush=True)
