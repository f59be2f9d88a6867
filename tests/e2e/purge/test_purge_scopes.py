"""What each kind of purge voids, and what it leaves."""

import pytest
from harness import eventually, ragweir
from harness.library import Library, Shelf, is_stored, library_policy, question

GLOBEX = {"tenant": "globex"}
ANSWERS = {
    "a": question("a"),
    "a_and_42": question("a", 42),
    "b": question("b"),
    "a_elsewhere": question("a", kb="other"),
    "b_elsewhere": question("b", kb="other"),
    "b_nowhere": question("b", kb=None),
    "b_in_two": question("b", kb=["other", "kb"]),
    "unknown": question(known=False),
    "empty": question(),
    "unknown_elsewhere": question(known=False, kb="other"),
    "unknown_nowhere": question(known=False, kb=None),
    "globex_a": (question("a"), GLOBEX),
    "globex_unknown": (question(known=False), GLOBEX),
}
ACME = {name for name in ANSWERS if not name.startswith("globex")}
USED_A = {"a", "a_and_42", "a_elsewhere"}
UNKNOWN = {"unknown", "empty", "unknown_elsewhere", "unknown_nowhere"}
IN_KB = {"a", "a_and_42", "b", "b_in_two", "unknown", "empty"}
SCOPES = [
    ({"tenant": "acme"}, ACME),
    ({"tenant": "*"}, set(ANSWERS)),
    ({"tenant": "initech"}, set()),
    ({"tenant": "acme", "namespace": "kb"}, IN_KB | {"b_nowhere", "unknown_nowhere"}),
    ({"tenant": "acme", "documents": ["a"]}, USED_A | UNKNOWN),
    ({"tenant": "acme", "documents": ["42"]}, {"a_and_42"} | UNKNOWN),
    ({"tenant": "acme", "documents": [42, "never cited"]}, {"a_and_42"} | UNKNOWN),
    ({"tenant": "acme", "documents": ["a"], "namespace": "kb"}, USED_A | UNKNOWN - {"unknown_elsewhere"}),
    ({"tenant": "*", "documents": ["a"]}, USED_A | UNKNOWN | {"globex_a", "globex_unknown"}),
]


@pytest.fixture(autouse=True)
def library(backend):
    return Library(backend)


@pytest.mark.parametrize("local_cache", ["32MiB", 0])
async def test_a_purge_voids_what_it_covers_and_nothing_else(stack, local_cache):
    gateway = await stack.up(library_policy(cache={"empty_ttl": "5m"}, local_cache=local_cache))
    shelf = await Shelf(gateway, **ANSWERS).fill()
    for purge, covered in SCOPES:
        await gateway.purge(**purge)
        assert await shelf.voided() == covered, purge


async def test_a_caller_purge_voids_what_that_caller_filled_for_everyone(stack, issuer):
    gateway = await stack.up(library_policy(tenant={"claim": "tenant"}), "--jwks", issuer.jwks)
    ann, bob = ({"headers": issuer.bearer(tenant="acme", sub=name)} for name in ("ann", "bob"))
    shelf = await Shelf(gateway, anns=(question("a"), ann), bobs=(question("b"), bob)).fill()
    assert (await gateway.ask(question("a"), **bob)).outcome == "hit"

    assert ragweir("purge", "--admin", gateway.admin, "--tenant=acme", "--caller=ann").returncode == 0
    assert (await gateway.ask(question("a"), **bob)).outcome == "miss"
    assert (await shelf.outcomes())["bobs"] == "hit"


async def test_a_lagging_backend_is_not_cached_until_it_has_the_purged_version(stack, library):
    gateway = await stack.up(library_policy())
    library.versions["a"] = 9
    shelf = await Shelf(gateway, a=question("a"), b=question("b")).fill()

    await gateway.purge(tenant="acme", documents=[{"id": "a", "version": 10}])
    assert await gateway.outcomes(3, question("a")) == ["miss"] * 3
    assert await is_stored(gateway, question("a"), **GLOBEX)
    counted = await gateway.counters() | await gateway.bridge_metrics()
    assert any(count for name, count in counted.items() if "version-mismatch" in name.replace("_", "-"))

    library.versions["a"] = 10
    await eventually(lambda: is_stored(gateway, question("a")))
    assert await shelf.voided() == set()


async def test_the_latest_version_given_wins_and_null_clears_it(stack, library):
    gateway = await stack.up(library_policy())
    library.versions["x=1"] = 5
    for step, (flag, cacheable) in enumerate(
        [
            ("--document-version=x=1=9", False),
            ("--document=x=1", False),
            ("--document-version=x=1=5", True),
            ("--document-version=x=1=6", False),
            ("--document-version=x=1=null", True),
        ]
    ):
        assert ragweir("purge", "--admin", gateway.admin, "--tenant=acme", flag).stdout == "purged\n"
        assert await is_stored(gateway, question("x=1", step=step)) == cacheable, flag


async def test_an_index_version_turns_away_answers_from_any_other_index(stack, library):
    gateway = await stack.up(library_policy())
    shelf = await Shelf(gateway, here=question("a"), elsewhere=question("a", kb="other")).fill()
    purge = ("purge", "--admin", gateway.admin, "--tenant=acme", "--namespace=kb")

    assert ragweir(*purge, "--index-version=v2").returncode == 0
    assert await shelf.outcomes() == {"here": "miss", "elsewhere": "hit"}
    for library.index, cacheable in [("v1", False), ("v3", False), ("v2", True)]:
        assert await is_stored(gateway, question(library.index)) == cacheable

    assert ragweir(*purge, "--clear-index-version").returncode == 0
    library.index = "v1"
    assert await is_stored(gateway, question("b"))


async def test_a_soft_purge_serves_the_old_answer_only_while_it_is_refreshed(stack):
    cache = {"stale_while_revalidate": "1m", "refresh_cluster": "ragweir_refresh"}
    gateway = await stack.up(library_policy(cache=cache))
    await Shelf(gateway, a=question("a"), b=question("b")).fill()
    old = await gateway.ask(question("a"))

    assert (
        ragweir("purge", "--admin", gateway.admin, "--tenant=acme", "--document=a", "--soft").returncode == 0
    )
    stale = await gateway.ask(question("a"))
    assert (stale.outcome, stale.body) == ("stale", old.body)
    assert (await gateway.ask(question("b"))).outcome == "hit"

    async def refreshed():
        reply = await gateway.ask(question("a"))
        return reply.outcome == "hit" and reply.body != old.body

    await eventually(refreshed)


async def test_a_hard_purge_leaves_nothing_to_fall_back_on_where_a_soft_one_does(stack, backend):
    gateway = await stack.up(library_policy(cache={"stale_if_error": "1h"}))
    await Shelf(gateway, a=question("a"), b=question("b")).fill()
    await gateway.purge(tenant="acme", documents=["a"])
    await gateway.purge(tenant="acme", documents=["a", "b"], soft=True)

    backend.default.status = 503
    assert (await gateway.ask(question("a"))).status == 503
    assert (await gateway.ask(question("b"))).outcome == "stale-if-error"
