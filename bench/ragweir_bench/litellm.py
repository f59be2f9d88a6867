"""LiteLLM's proxy with its Redis cache: one worker, and no database, so neither keys nor limits."""

import json
import signal

from rig.processes import free_port
from rig.servers import Servers

from ragweir_bench.lab import Lab, Subject
from ragweir_bench.traffic import API_KEY, MODEL

# The first keeps it from downloading a price list as it starts.
ENVIRONMENT = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MODE": "PRODUCTION", "LITELLM_LOG": "ERROR"}


def redis_cache(lab: Lab) -> Subject:
    backend = lab.start_backend(lab)
    redis = Servers(lab.launcher).start()
    redis.wait()
    model = {"model": f"openai/{MODEL}", "api_base": f"http://{backend.address}/v1", "api_key": API_KEY}
    cache = {"type": "redis", "host": "127.0.0.1", "port": redis.port, "ttl": 86400}
    settings = {
        "model_list": [{"model_name": MODEL, "litellm_params": model}],
        "litellm_settings": {"cache": True, "cache_params": cache, "telemetry": False},
        "general_settings": {"master_key": API_KEY},
    }
    port = free_port()
    flags = ["--config", lab.launcher.write("litellm.yaml", json.dumps(settings))]
    flags += ["--host", "127.0.0.1", "--port", str(port), "--num_workers", "1"]
    proxy = lab.launcher.run("litellm", *flags, env=ENVIRONMENT, stop_with=signal.SIGKILL)
    parts = {"gateway": proxy, "redis": redis.process, "backend": backend.process}
    address = f"127.0.0.1:{port}"
    health = f"http://{address}/health/liveliness"
    return Subject(address, parts, [lambda: proxy.await_page(health, seconds=180)], backend.counters)
