"""Runs a fleet on loopback, loads it, breaks it and checks its answers: for drills, soaks and tests."""
