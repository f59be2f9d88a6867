"""Every load, in the order in which `make neighbours` runs them."""

from neighbours.loads import (
    answers,
    batches,
    bodies,
    distance,
    eviction,
    hang_ups,
    purges,
    small,
    stalls,
    waiters,
)

LOADS = {
    load.name: load
    for module in (small, bodies, answers, purges, waiters, stalls, batches, hang_ups, distance, eviction)
    for load in module.LOADS
}
