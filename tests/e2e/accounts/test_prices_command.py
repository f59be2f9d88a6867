"""`ragweir prices` turns a list in LiteLLM's format into a policy's prices. These lists are made up."""

import json

import pytest
import yaml
from harness import policy, ragweir

LIST = {
    "sample_spec": {"input_cost_per_token": "the price of a token"},
    "big": {
        "input_cost_per_token": 1.25e-6,
        "output_cost_per_token": 1e-5,
        "cache_read_input_token_cost": 1.25e-7,
        "input_cost_per_token_above_200k_tokens": 2.5e-6,
        "input_cost_per_token_priority": 2e-6,
        "output_cost_per_token_above_200k_tokens_priority": 3e-5,
        "input_cost_per_token_above_200k_tokens_priority": 4e-6,
        "input_cost_per_token_batches": 6e-7,
        "provider_specific_entry": {"fast": 2, "us": 1.1},
        "search_context_cost_per_query": {"search_context_size_low": 0.01, "search_context_size_high": 0.03},
    },
    "maker/small: #1": {"litellm_provider": "maker", "input_cost_per_token": 3e-8, "off_peak_pricing": {}},
    "reseller/big": {"litellm_provider": "reseller", "input_cost_per_token": 9e-6},
    "painter": {"output_cost_per_image": 0.04},
}


def prices(folder, content, *patterns, encoding="utf-8"):
    (file := folder / "list.json").write_text(json.dumps(content, indent=1), encoding, newline="\r\n")
    return ragweir("prices", file, *(f"--model={pattern}" for pattern in patterns))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_it_prints_valid_prices_and_says_what_it_left_out(tmp_path, encoding):
    done = prices(tmp_path, LIST, "*", encoding=encoding)
    big, small = yaml.safe_load(done.stdout)["prices"]
    assert small == {"model": "small: #1", "input": 0.03}
    assert big == {
        **{"model": "big", "input": 1.25, "output": 10, "cached_input": 0.125},
        "long_prompt": {"above": 200_000, "input": 2.5},
        "tiers": {
            "fast": {
                "input": 2.5,
                "output": 20,
                "cached_input": 0.25,
                "long_prompt": {"above": 200_000, "input": 5},
            },
            "priority": {"input": 2, "long_prompt": {"above": 200_000, "input": 4, "output": 30}},
        },
        "tools": {"web_search": 0.03},
    }
    for words in [
        "batches",
        "entry.us",
        "off_peak_pricing",
        "cheaper sizes",
        "for painter",
        "for reseller/big",
    ]:
        assert words in done.stderr
    (file := tmp_path / "policy.yaml").write_text(yaml.safe_dump(policy()) + done.stdout)
    assert ragweir("check", file).returncode == 0


@pytest.mark.parametrize(
    ("content", "pattern", "words"),
    [
        ([], "*", ["is no price list", "line 1"]),
        (LIST, "small*", ['matches "small*"', '"*small**"']),
        (LIST, "painter", ["none of these models"]),
        ({"m": {"input_cost_per_token": "1"}}, "m", ['"m": input_cost_per_token', "write a number"]),
        ({"m": {"output_cost_per_token": -1}}, "m", ['"m": output_cost_per_token', "from 0 up"]),
        ({"m": {"provider_specific_entry": {"fast": -1}}}, "m", ["provider_specific_entry: fast", "from 1"]),
        ({"m": 3}, "m", ['"m"', "no object"]),
    ],
)
def test_a_wrong_list_gets_its_place_and_a_fix_and_prints_nothing(tmp_path, content, pattern, words):
    done = prices(tmp_path, content, pattern)
    assert (done.returncode, done.stdout) == (1, "")
    assert all(word in done.stderr for word in words), done.stderr
