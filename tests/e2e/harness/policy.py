"""The smallest useful policy, with room to vary it."""


def policy(*, cache=(), route=(), **top):
    """One route, `ask` on /v1/ask, that uses every limit. `cache=None` leaves caching out."""
    ask = {"name": "ask", "match": {"path": "/v1/ask"}, "question": "/question"}
    if "limits" in top:
        ask["limits"] = list(top["limits"])
    if cache is not None:
        ask["cache"] = {"ttl": "5m", "share": "tenant", **dict(cache)}
    # A busy test machine can stall for longer than the default timeout, which would be an outage.
    defaults = {"tenant": {"header": "x-tenant-id"}, "bridge": {"timeout": "2s"}}
    return {**defaults, "routes": [{**ask, **dict(route)}], **top}
