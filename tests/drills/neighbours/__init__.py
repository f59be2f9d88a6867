"""A quiet tenant beside loads from a noisy one. `make neighbours` and the end-to-end tests share it.

The quiet tenant asks only what a second gateway has stored, and every other question is a local hit. Its
median time is divided by its median beside small hits on as many connections as the load has. A run only
reports a ratio over 10. It fails if the quiet tenant loses a hit, if there is an outage, if Envoy sheds
load, or if the load's own counts are wrong.
"""
