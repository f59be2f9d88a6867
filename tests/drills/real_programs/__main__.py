"""Runs the named modules of this package, and fails if any of their checks did."""

import importlib
import sys

from .report import Report


def main() -> None:
    report = Report()
    # Imported by name, so that a run needs only the clients of the programs that it starts.
    for name in sys.argv[1:] or sys.exit(
        "name what to run: llama_cpp, ollama, lightrag, reindex, prompt_caches or estimator"
    ):
        importlib.import_module(f"{__package__}.{name}").run(report)
    report.finish()


main()
