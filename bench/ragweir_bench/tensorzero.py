"""TensorZero's gateway with its cache in Redis: one thread, and no database, so no keys and no records.

This is the gateway inside its Python package, called through its OpenAI-compatible endpoint. Python sees no
request. Observability is off, as in its own benchmark. It has no cache in its own memory, so the like-for-
like row is ragweir's Redis hit. Its standalone program, which is not run here, uses another allocator.
"""

import signal
import sys
from collections import Counter
from pathlib import Path

from rig.servers import Servers

from ragweir_bench.lab import Lab, Subject
from ragweir_bench.traffic import MODEL, Traffic, chat, request

CHAT_PATH = "/openai/v1/chat/completions"
# It caches only what a request asks it to.
MEMBERS = {"model": f"tensorzero::model_name::{MODEL}", "tensorzero::cache_options": {"enabled": "on"}}
# Its own benchmark turns observability off too.
CONFIG = """
[gateway]
disable_pseudonymous_usage_analytics = true
observability.enabled = false
cache = { enabled = true, backend = "valkey" }

[models.%(model)s]
routing = ["backend"]

[models.%(model)s.providers.backend]
type = "openai"
model_name = "%(model)s"
api_base = "http://%(backend)s/v1"
api_key_location = "none"
"""
# Its threads share one core, so more than one worker would only get in each other's way.
ENVIRONMENT = {"TOKIO_WORKER_THREADS": "1", "RUST_LOG": "error"}


def repeated_questions(count: int) -> Traffic:
    """As large as the other rows' requests."""
    return Traffic([request(chat(number, members=MEMBERS), path=CHAT_PATH) for number in range(count)])


def redis_cache(lab: Lab) -> Subject:
    backend = lab.start_backend(lab)
    redis = Servers(lab.launcher).start()
    redis.wait()
    config = lab.launcher.write("tensorzero.toml", CONFIG % {"model": MODEL, "backend": backend.address})
    # Without -P, this file would be imported in place of the package.
    command = [sys.executable, "-P", Path(__file__).with_name("tensorzero_main.py"), config, redis.url]
    gateway = lab.launcher.run(*command, env=ENVIRONMENT, stop_with=signal.SIGKILL)

    def counters() -> Counter[str]:
        stats = redis.fields("INFO", "stats")
        lookups = {"redis.found": int(stats["keyspace_hits"]), "redis.absent": int(stats["keyspace_misses"])}
        return backend.counters() + Counter(lookups)

    parts = {"gateway": gateway, "redis": redis.process, "backend": backend.process}
    return Subject(gateway.await_addresses()["listen"], parts, [], counters)
