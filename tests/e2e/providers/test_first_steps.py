"""From the README's `ragweir init` to the official clients, through one `ragweir up` and HTTPS."""

import asyncio
import json
import os
import re
import shlex
import subprocess

import pytest
from harness import DIST, ROOT, Answer, Backend, ragweir
from harness.certificates import Certificate
from harness.wire import chat_completion, chat_request, chat_stream, message, message_stream, sse, text_block
from rig.gateway import ANY_PORTS

KEYS = {"OPENAI_API_KEY": "sk-of-the-operator", "ANTHROPIC_API_KEY": "sk-ant-of-the-operator"}
TEXT = "A low dam."


def shell(command, folder, **variables):
    env = {"PATH": f"{DIST}:{os.environ['PATH']}"} | KEYS | variables
    return subprocess.run(["bash", "-c", command], cwd=folder, env=env, capture_output=True, text=True)


def commands(text, program):
    return re.findall(rf"^ *({program} .*)", re.sub(r"\\\n +", "", text), re.MULTILINE)


def provider(call, host):
    """Each API as its maker serves it: only under its own name, and with its own key alone."""
    is_openai = call.path == "/v1/chat/completions"
    wanted = (f"Bearer {KEYS['OPENAI_API_KEY']}", None) if is_openai else (None, KEYS["ANTHROPIC_API_KEY"])
    if call.headers["host"] != host:
        return Answer(status=421)
    if (call.headers.get("authorization"), call.headers.get("x-api-key")) != wanted:
        return Answer(status=401)
    if call.json["model"] == "busy":
        return Answer({"error": {"message": "the provider's own"}}, status=429)
    tokens = 500_000 if call.json["model"] == "costly" else 30
    if call.json.get("stream"):
        return sse(*(chat_stream(tokens, TEXT) if is_openai else message_stream(text_block(TEXT))))
    if is_openai:
        return Answer(chat_completion(tokens, content=TEXT))
    return Answer(message([{"type": "text", "text": TEXT}], "end_turn", input_tokens=5, output_tokens=tokens))


async def test_the_readme_puts_both_official_clients_in_front_of_an_https_provider(stack, tmp_path):
    import anthropic
    import openai

    readme = (ROOT / "README.md").read_text()
    [init] = commands(readme, "ragweir init")
    advice = shell(init, tmp_path).stdout
    [up] = commands(advice, "ragweir up")
    assert up in commands(readme, "ragweir up")

    authority = Certificate(tmp_path, "authority")
    async with Backend(tls=Certificate(tmp_path, "localhost", authority).for_server()) as server:
        host = f"localhost:{server.port}"
        server.default = lambda call: provider(call, host)
        _, *words = shlex.split(re.sub(r"https://\S+", f"https://{host}", up))
        env = KEYS | {"SSL_CERT_FILE": str(authority.file)}
        process = stack.run(DIST / "ragweir", *words, *ANY_PORTS, "--workers=1", env=env)
        addresses = await process.announced()
        listen, [issue] = addresses["listen"], re.findall(r"KEY=\$\(.*", advice)
        key = shell(f"{issue}; printf $KEY", tmp_path, RAGWEIR_ADMIN=addresses["admin"]).stdout
        assert "warning: " not in process.log

        for curl in commands(advice.replace("127.0.0.1:10000", listen), "curl"):
            for status in ["fwd=uri-miss", "hit"]:
                reply = await asyncio.to_thread(shell, curl, tmp_path, KEY=key)
                assert (TEXT in reply.stdout, f"cache-status: ragweir; {status}" in reply.stdout) == (
                    True,
                    True,
                )
        assert len(server.calls) == 2

        async with (
            openai.AsyncOpenAI(base_url=f"http://{listen}/v1", api_key=key, max_retries=0) as gpt,
            anthropic.AsyncAnthropic(base_url=f"http://{listen}", api_key=key, max_retries=0) as claude,
        ):
            apis = [(openai, gpt.chat.completions), (anthropic, claude.messages)]
            request = chat_request(max_tokens=100)
            for _ in range(2):
                assert (await gpt.chat.completions.create(**request)).choices[0].message.content == TEXT
                assert (await claude.messages.create(**request)).content[0].text == TEXT
                chunks = [chunk async for chunk in await gpt.chat.completions.create(**request, stream=True)]
                assert chunks[0].choices[0].delta.content == TEXT
                async with claude.messages.stream(**request) as stream:
                    assert await stream.get_final_text() == TEXT
                assert len(server.calls) == 6

            with pytest.raises(openai.AuthenticationError):
                await gpt.with_options(api_key="a guess").chat.completions.create(**request)
            with pytest.raises(anthropic.AuthenticationError):
                await claude.with_options(api_key="a guess").messages.create(**request)
            for library, api in apis:
                with pytest.raises(library.RateLimitError, match="the provider's own"):
                    await api.create(**request | {"model": "busy"})
            await claude.messages.create(**request | {"model": "costly"})
            for library, api in apis:
                with pytest.raises(library.RateLimitError, match="tokens"):
                    await api.create(**chat_request("Another question?", max_tokens=100))
            assert len(server.calls) == 9
    assert not any(secret in process.log for secret in [key, *KEYS.values()])


def test_each_preset_has_a_start_whose_request_is_cached(tmp_path):
    schema = json.loads(ragweir("schema").stdout)
    presets = re.search(r'"enum": (\["json".*?\])', json.dumps(schema))[1]
    for preset in json.loads(presets):
        (folder := tmp_path / preset).mkdir()
        advice = shell(f"ragweir init --api {preset.upper()}", folder).stdout
        [up], [curl] = commands(advice, "ragweir up"), commands(advice, "curl")
        printed = shell(up.replace("ragweir up", "ragweir envoy"), folder)
        assert (printed.returncode, "warning" in printed.stderr) == (0, False), printed.stderr
        words = shlex.split(curl)
        (folder / "body.json").write_text(words[-1])
        path = words[2].removeprefix("http://127.0.0.1:10000")
        explain = f"ragweir explain --policy policy.yaml --path {path} -H 'x-tenant-id: acme' -d @body.json"
        explained = shell(explain, folder)
        assert re.search("^key: +[0-9a-f]{64}", explained.stdout, re.MULTILINE), explained


def test_init_replaces_no_file(tmp_path):
    assert shell("ragweir init --api ollama", tmp_path).returncode == 0
    written = (tmp_path / "policy.yaml").read_text()
    again = shell("ragweir init --api json", tmp_path)
    assert (again.returncode, "policy.yaml exists" in again.stderr) == (1, True)
    assert (tmp_path / "policy.yaml").read_text() == written
