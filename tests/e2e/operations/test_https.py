"""HTTPS for clients, and the health path."""

import asyncio
import json
import shutil
import signal
import ssl

import httpx
from harness import Answer, eventually, policy, ragweir
from harness.certificates import Certificate
from harness.reloader import Reloader


async def test_https_takes_a_new_certificate_at_a_reload_and_the_health_path_fails_in_a_drain(
    stack, backend, tmp_path
):
    authority = Certificate(tmp_path, "authority")
    first, second = (Certificate(tmp_path, name, authority) for name in ("first.test", "second.test"))
    chain, key = (
        shutil.copy(first.file, tmp_path / "tls.crt"),
        shutil.copy(first.key_file, tmp_path / "tls.key"),
    )
    gateway = await stack.up(
        policy(access_log=True), "--tls-cert", chain, "--tls-key", key, "--api-key=acme=k", own_process=True
    )
    trust = ssl.create_default_context(cafile=authority.file)

    async def ask(name, http2=False):
        async with httpx.AsyncClient(verify=trust, http2=http2, trust_env=False) as http:
            url, options = f"https://{gateway.listen}/v1/ask", {"extensions": {"sni_hostname": name}}
            return await http.post(url, json={"http2": http2}, headers={"x-api-key": "k"}, **options)

    replies = [await ask("first.test", http2) for http2 in (False, True)]
    assert [(reply.status_code, reply.http_version) for reply in replies] == [
        (200, "HTTP/1.1"),
        (200, "HTTP/2"),
    ]
    assert (await gateway.http.get(f"http://{gateway.envoy_admin}/ready")).status_code == 200

    shutil.copy(second.file, chain)
    assert "is not the key of the first certificate" in await Reloader(gateway).reload()
    assert (await ask("first.test")).status_code == 200
    key.write_bytes(b"\xef\xbb\xbf" + second.key_file.read_bytes().replace(b"\n", b"\r\n"))
    assert "reloaded" in await Reloader(gateway).reload()
    assert (await ask("second.test")).status_code == 200

    async def health():
        return (await gateway.http.get(f"https://{gateway.listen}/_ragweir/ready")).status_code

    backend.default, calls = Answer(gate=asyncio.Event()), len(backend.calls)
    url = f"https://{gateway.listen}/v1/ask"
    last = asyncio.create_task(gateway.http.post(url, json={}, headers={"x-api-key": "k"}))
    await eventually(lambda: len(backend.calls) > calls)
    assert await health() == 200
    gateway.process.popen.send_signal(signal.SIGTERM)

    async def is_draining():
        return "server.live: 0" in (await gateway.http.get(f"http://{gateway.envoy_admin}/stats")).text

    await eventually(is_draining)
    assert await health() == 503
    backend.default.gate.set()
    request_id = (await last).headers["ragweir-request-id"]
    assert await asyncio.to_thread(gateway.process.popen.wait, 30) == 0
    assert f'"id":"{request_id}"' in gateway.process.log


def test_a_certificate_that_cannot_serve_stops_the_start(tmp_path):
    one, other = Certificate(tmp_path, "one.test"), Certificate(tmp_path, "other.test")
    (tmp_path / "policy.yaml").write_text(json.dumps(policy()))
    for chain, key, cause in [
        (one.file, other.key_file, "is not the key of"),
        (one.key_file, one.file, "holds no certificate"),
        (one.file, one.file, "holds no private key"),
        (one.file, tmp_path / "absent", "--tls-key: cannot read"),
    ]:
        done = ragweir(
            "up",
            "--policy",
            tmp_path / "policy.yaml",
            "--backend=127.0.0.1:9",
            "--tls-cert",
            chain,
            "--tls-key",
            key,
        )
        assert (done.returncode, cause in done.stderr, "BEGIN" in done.stderr) == (1, True, False), (
            done.stderr
        )
