"""`make bench BENCH=queue`: the fair queue beside refusing and beside the backend's own line."""
