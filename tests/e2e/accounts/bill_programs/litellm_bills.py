"""Prints seeded usage objects, each in its provider's shape and with its cost by LiteLLM's calculator."""

import json
import os
import random
import sys
from pathlib import Path

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"

import litellm
from litellm.llms.anthropic.chat.transformation import AnthropicConfig
from litellm.llms.vertex_ai.gemini.vertex_and_google_ai_studio_gemini import VertexGeminiConfig

LIST = Path(litellm.__file__).with_name("model_prices_and_context_window_backup.json")
PROVIDERS = ("openai", "anthropic", "gemini", "deepseek")
dice = random.Random(1)


def some(most, if_listed=True):
    return dice.randrange(most + 1) if if_listed and dice.random() < 0.5 else 0


def generate(entry):
    """The answer's members that bear on its cost, LiteLLM's reading of them, and the tier."""
    provider = entry["litellm_provider"]
    prompt, output = dice.randrange(1, dice.choice([2000, 50_000, 600_000])), dice.randrange(1, 20_000)
    cached = some(prompt - 1, "cache_read_input_token_cost" in entry)
    written = some(prompt - 1 - cached, entry.get("cache_creation_input_token_cost") and provider != "gemini")
    audio = some(prompt - 1 - cached - written, "input_cost_per_audio_token" in entry)
    reasoning = some(output - 1)
    spoken = some(output - 1 - reasoning, "output_cost_per_audio_token" in entry)
    tier = dice.choice(
        [None, None, *(tier for tier in ("flex", "priority") if f"input_cost_per_token_{tier}" in entry)]
    )
    if provider == "anthropic":
        long = some(written, "cache_creation_input_token_cost_above_1hr" in entry)
        is_fast = "fast" in entry.get("provider_specific_entry", {}) and dice.random() < 0.3
        usage = {
            "input_tokens": prompt - cached - written,
            "output_tokens": output,
            "cache_read_input_tokens": cached,
            "cache_creation_input_tokens": written,
            "cache_creation": {
                "ephemeral_5m_input_tokens": written - long,
                "ephemeral_1h_input_tokens": long,
            },
            "speed": "fast" if is_fast else "standard",
        }
        return {"usage": usage}, AnthropicConfig().calculate_usage(usage, None, speed=usage["speed"]), None
    if provider == "gemini":

        def by_kind(total, sound):
            return [
                {"modality": "TEXT", "tokenCount": total - sound},
                {"modality": "AUDIO", "tokenCount": sound},
            ]

        usage = {
            "promptTokenCount": prompt,
            "cachedContentTokenCount": cached,
            "candidatesTokenCount": output - reasoning,
            "thoughtsTokenCount": reasoning,
            "totalTokenCount": prompt + output,
            "promptTokensDetails": by_kind(prompt, audio),
            "cacheTokensDetails": by_kind(cached, 0),
            "candidatesTokensDetails": by_kind(output - reasoning, spoken),
            "serviceTier": tier or "standard",
        }
        return {"usageMetadata": usage}, VertexGeminiConfig._calculate_usage({"usageMetadata": usage}), tier
    usage = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
    usage["completion_tokens_details"] = {"reasoning_tokens": reasoning, "audio_tokens": spoken}
    if provider == "deepseek":
        usage |= {"prompt_cache_hit_tokens": cached, "prompt_cache_miss_tokens": prompt - cached}
    else:
        usage["prompt_tokens_details"] = {
            "cached_tokens": cached,
            "cache_write_tokens": written,
            "audio_tokens": audio,
        }
    return {"usage": usage, "service_tier": tier or "default"}, litellm.Usage(**usage), tier


def omitted(key, entry, usage, tier):
    """What LiteLLM's own list charges, and its calculator of tokens leaves out."""
    if "-search-" in key:
        return max(entry["search_context_cost_per_query"].values())
    if tier == "priority" and "input_cost_per_audio_token_priority" in entry:
        surcharge = entry["input_cost_per_audio_token_priority"] - entry["input_cost_per_audio_token"]
        return surcharge * (usage.prompt_tokens_details.audio_tokens or 0)
    return 0


def main():
    models = {
        key: entry
        for key, entry in json.loads(LIST.read_text()).items()
        if entry.get("litellm_provider") in PROVIDERS
        and entry.get("mode") == "chat"
        and entry.get("input_cost_per_token")
        # LiteLLM's cost would depend on the time of this run.
        and "off_peak_pricing" not in entry
        and (entry["litellm_provider"] in ("openai", "anthropic"))
        != key.startswith(("gemini/", "deepseek/", "openai/"))
    }
    calls = []
    for _ in range(int(sys.argv[1])):
        key = dice.choice(list(models))
        provider = models[key]["litellm_provider"]
        answer, usage, tier = generate(models[key])
        costs = litellm.cost_per_token(
            model=key, custom_llm_provider=provider, usage_object=usage, service_tier=tier
        )
        calls.append(
            {
                "key": key,
                "provider": provider,
                "answer": answer,
                "tier": tier,
                "cost": sum(costs) + omitted(key, models[key], usage, tier),
            }
        )
    json.dump({"list": str(LIST), "calls": calls}, sys.stdout)


main()
