"""The trials of `make similar-eval` ask what they say they ask."""

import random
from collections import Counter

from ragweir_bench.similar import trials

LABELS = {f"question {number}": f"topic {number % 77}" for number in range(10_000)}


def draw(name):
    return trials.TRIALS[name](list(LABELS), LABELS, random.Random(1))


def test_small_tenants_repeat_no_question_and_favour_a_few_topics():
    tenants = draw("small")
    assert [len(set(tenant.questions)) for tenant in tenants] == [500, 1000, 2000]
    for tenant in tenants:
        counts = sorted(Counter(map(LABELS.get, tenant.questions)).values())
        assert counts[-1] > 5 * counts[len(counts) // 2]


def test_held_out_topics_arrive_only_in_the_half_that_is_scored():
    (trial,) = draw("new-topics")
    assert sorted(trial.questions) == sorted(LABELS)
    assert (len(trial.new_topics), trial.scored_from) == (15, 5000)
    assert set(LABELS.values()) - set(map(LABELS.get, trial.questions[:5000])) == trial.new_topics
