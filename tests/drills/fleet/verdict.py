"""Prints what a history shows."""

from fleet.history import Breach, History

SHOWN = 5
ALLOWED = (Breach.AT_AN_EDGE, Breach.BROKEN_STREAM)


def verdict(history: History, crashes: list[str]) -> bool:
    """Whether every promise was kept, by a run that put them to the test."""
    cached = sum(exchange.from_cache for exchange in history.exchanges)
    purges = sum(map(len, history.purges.values()))
    print(f"\n{len(history.exchanges)} requests, {cached} answered from the cache, {purges} purges in force")
    breaches = history.breaches()
    for breach, exchanges in breaches.items():
        print(f"{len(exchanges):>6} {breach.value}")
        for exchange in exchanges[:SHOWN]:
            print(f"         {exchange}")
    print(
        f"{len(crashes):>6} VM or process crashes",
        *crashes[:SHOWN],
        sep="\n         ",
        end="\n\n",
        flush=True,
    )
    broken = any(exchanges for breach, exchanges in breaches.items() if breach not in ALLOWED)
    return bool(cached and purges) and not broken and not crashes
