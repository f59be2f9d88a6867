"""`make demo`: a tour of a real gateway, in which every reply is checked against what the tour says."""

import contextlib
import io
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPMessage
from pathlib import Path
from typing import Any

from rig import ROOT
from rig.gateway import Up, sample_backend, start_sample_backend
from rig.processes import Ended, Launcher, Process, scratch_launcher
from rig.waiting import until

POLICY = "envoy/api-key.policy.yaml"
KEYS = {"acme": "acme-demo-key", "globex": "globex-demo-key"}
QUESTION = "What is the refund policy?"
SIMULATED_DELAY = 0.5
IN_FORCE_SECONDS = 1
CROWD = 30
# On another worker, a repeat can arrive while the answer is being stored, and is then `collapsed`.
TOUR_FLAGS = ("--workers=1", "--envoy-log-level=error")
MISS, HIT = "ragweir; fwd=uri-miss", "ragweir; hit"


@dataclass(frozen=True)
class Reply:
    status: int
    headers: HTTPMessage
    content: dict[str, Any]
    seconds: float


def post(
    address: str, path: str, token: str | None, content: dict[str, object], method: str = "POST"
) -> Reply:
    headers = {"content-type": "application/json"} | ({"authorization": f"Bearer {token}"} if token else {})
    started = time.monotonic()
    with contextlib.closing(HTTPConnection(address, timeout=30)) as connection:
        connection.request(method, path, json.dumps(content), headers)
        response = connection.getresponse()
        body = response.read()
    if response.headers.get_content_type() != "application/json":
        sys.exit(f"demo failed: {path} answered {response.status} {body!r}")
    return Reply(response.status, response.headers, json.loads(body), time.monotonic() - started)


def expect(holds: bool, promise: str) -> None:
    if not holds:
        sys.exit(f"demo failed: expected {promise}")


def show(title: str, reply: Reply, cache_status: str) -> Reply:
    print(f"\n{title}")
    print(
        f"   {reply.status} in {reply.seconds * 1000:.0f} ms   Cache-Status: {reply.headers['cache-status']}"
    )
    print(f"   {reply.content.get('answer', reply.content)}")
    expect(
        reply.status == 200 and reply.headers.get("cache-status", "").startswith(cache_status), cache_status
    )
    return reply


def tour(listen: str, admin: str) -> None:
    def ask(tenant: str) -> Reply:
        return post(listen, "/v1/ask", KEYS[tenant], {"question": QUESTION})

    first = show(f'1. A miss: acme asks "{QUESTION}"', ask("acme"), MISS)
    again = show("2. A hit: acme asks again, and the backend is not called", ask("acme"), HIT)
    expect(again.content == first.content, "the same answer")
    other = show(
        "3. A second tenant's miss: globex asks the same, and gets its own answer", ask("globex"), MISS
    )
    expect(other.content["answer"] != first.content["answer"], "another answer")

    document = first.content["sources"][0]["id"]
    purge: dict[str, object] = {"tenant": "acme", "documents": [document]}
    print(f"\n4. A purge: acme's document has changed\n   POST /v1/purge {json.dumps(purge)}")
    purged = post(admin, "/v1/purge", os.environ.get("RAGWEIR_ADMIN_TOKEN"), purge)
    expect(purged.status == 200, f"the purge to succeed, not {purged.content}")
    show("   acme's answer used that document, so it is fetched again", ask("acme"), MISS)
    show("   globex's answer is untouched", ask("globex"), HIT)

    print("\n5. A 429: acme keeps asking until its bucket is empty")
    refused = next((reply for _ in range(100) if (reply := ask("acme")).status == 429), None)
    if refused is None:
        sys.exit("demo failed: expected a 429")
    print(f"   429   Retry-After: {refused.headers['retry-after']}\n   {json.dumps(refused.content)}")
    show("   globex has a bucket of its own", ask("globex"), HIT)


def watch_one_stream(listen: str) -> None:
    def watch(name: str, is_half_way: threading.Event | None) -> tuple[str, list[str]]:
        headers = {"content-type": "application/json", "authorization": f"Bearer {KEYS['globex']}"}
        with contextlib.closing(HTTPConnection(listen, timeout=30)) as connection:
            connection.request("POST", "/v1/ask", json.dumps({"question": QUESTION, "stream": True}), headers)
            response, words = connection.getresponse(), list[str]()
            for line in (line for line in response if line.startswith(b'data: {"text"')):
                words.append(json.loads(line.removeprefix(b"data:"))["text"])
                if len(words) == 1:
                    print(f"   {time.monotonic() - started:.1f} s  the {name} client has its first word")
                if len(words) == 5 and is_half_way:
                    is_half_way.set()
        status = response.headers["cache-status"]
        took = f"{time.monotonic() - started:.1f} s"
        print(f"   {took}  the {name} client has all {len(words)}   Cache-Status: {status}\n", end="")
        return status, words

    print("\n6. One live stream: a second client asks globex's question while the first is being answered")
    started, is_half_way = time.monotonic(), threading.Event()
    with ThreadPoolExecutor() as threads:
        first = threads.submit(watch, "first", is_half_way)
        is_half_way.wait(30)
        status, words = watch("second", None)
    expect(status == f"{MISS}; collapsed" and words == first.result()[1], "one call for both")


def run_out_of_budget(listen: str, admin: str) -> None:
    def ask(question: str) -> Reply:
        return post(listen, "/v1/ask", KEYS["globex"], {"question": question})

    settings: dict[str, object] = {"limits": {"month": {"spend": 0.15}}}
    print("\n7. A budget runs out: globex may spend little this month")
    print(f"   PUT /v1/tenants/globex {json.dumps(settings)}")
    changed = post(admin, "/v1/tenants/globex", os.environ.get("RAGWEIR_ADMIN_TOKEN"), settings, "PUT")
    expect(changed.status == 200, f"the change to succeed, not {changed.content}")
    time.sleep(IN_FORCE_SECONDS)
    for number in range(1, 9):
        reply = ask(f"What is the refund policy for order {number}?")
        print(f"   {reply.status} for new question {number}")
        if reply.status != 200:
            break
    print(f"   {json.dumps(reply.content)}")
    expect(reply.content.get("error", {}).get("code") == "insufficient_quota", "a spent budget")
    show("   What is cached costs nothing, and is still served", ask(QUESTION), HIT)


def lose_a_backend(listen: str, admin: str, backend: Process) -> None:
    def ask(number: int) -> int:
        return post(listen, "/v1/ask", KEYS["acme"], {"question": f"Where is order {number}?"}).status

    def is_counted() -> list[dict[str, Any]]:
        backends: list[dict[str, Any]] = post(admin, "/v1/backends", token, {}, "GET").content["backends"]
        return backends if any(one["failovers"] for one in backends) else []

    token = os.environ.get("RAGWEIR_ADMIN_TOKEN")
    print(f"\n8. A backend dies: acme asks {CROWD} new questions, which two backends share")
    post(admin, "/v1/tenants/acme", token, {"limits": {"rpm": "unlimited"}}, "PUT")
    time.sleep(IN_FORCE_SECONDS)
    with ThreadPoolExecutor(CROWD // 3) as threads:
        statuses = list(threads.map(ask, range(CROWD // 3)))
        # Between two waves: on a plain JSON route, a call that a backend has received is never sent again.
        backend.kill()
        print(f"   after {len(statuses)} answers one backend is killed, and nobody tells the gateway")
        statuses += threads.map(ask, range(len(statuses), CROWD))
    post(admin, "/v1/tenants/acme", token, {}, "PUT")
    failovers = sum(one["failovers"] for one in until("the failovers are counted", is_counted))
    print(
        f"   {statuses.count(200)} of {CROWD} got a 200. At least {failovers} went on to the other backend."
    )
    expect(set(statuses) == {200}, "no request to fail")


def progress(step: str) -> None:
    print(f"demo: {step}", file=sys.stderr, flush=True)


def start_gateway(launcher: Launcher, policy: Path, backend: str, *flags: str) -> Up:
    progress("starting Redis, the bridge and Envoy")
    keys = [f"--api-key={tenant}={key}" for tenant, key in KEYS.items()]
    up = Up(launcher, policy, backend, *keys, *TOUR_FLAGS, "--data-dir", launcher.new_file("data"), *flags)
    up.wait()
    return up


def keep_running(up: Up) -> None:
    print(f"  curl -i http://{up.listen}/v1/ask -H 'authorization: Bearer {KEYS['acme']}' \\")
    print("""    -H 'content-type: application/json' -d '{"question": "How long is the warranty?"}'""")
    sys.stdout.flush()
    sys.exit(up.process.popen.wait())


@contextlib.contextmanager
def until_interrupted() -> Iterator[Launcher]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with contextlib.suppress(KeyboardInterrupt), scratch_launcher(foreground=True) as launcher:
            yield launcher
    except (Ended, TimeoutError) as fault:
        sys.exit(f"demo failed: {fault}")


def main() -> None:
    # Each step shows as it happens, also through a pipe.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    with until_interrupted() as launcher:
        progress("starting two sample backends")
        doomed = start_sample_backend(launcher, SIMULATED_DELAY)
        first, second = sample_backend(launcher, SIMULATED_DELAY), doomed.await_addresses()["listen"]
        up = start_gateway(launcher, ROOT / POLICY, first, f"--backend={second}")
        print(f"\nEnvoy on {up.listen}, with a bridge and Redis. The policy is {POLICY}.")
        print(f"The sample backend retrieves with BM25; its {SIMULATED_DELAY} s delay simulates generation.")
        tour(up.listen, up.admin)
        watch_one_stream(up.listen)
        run_out_of_budget(up.listen, up.admin)
        lose_a_backend(up.listen, up.admin, doomed)
        print(f"\nThe status page is at http://{up.admin}/")
        if os.environ.get("DEMO_EXIT") != "1":
            print("\nStill running; Ctrl-C stops it. Try your own question:\n")
            keep_running(up)


if __name__ == "__main__":
    main()
