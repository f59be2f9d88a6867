"""Loads a fleet on loopback, breaks it and checks its answers: for the drill and the soak."""
