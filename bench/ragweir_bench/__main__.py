"""Measures ragweir in real Envoy. docs/benchmarks.md gives the method."""

import argparse
import os
import runpy
import signal
import sys
from pathlib import Path

from rig import ROOT
from rig.processes import Ended, scratch_launcher

from ragweir_bench import growth, misses, nginx, speed, zipf
from ragweir_bench.checks import Invalid
from ragweir_bench.lab import Lab
from ragweir_bench.machine import Cores

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
BUILT = ("ragweir", "ragweir-bridge", "ragweir.wasm")
# These start their own stack, and read their own flags.
STANDALONE = {
    "items": "cached batches of embeddings, beside LiteLLM",
    "purge": "the cost of a purge",
    "usage": "reading usage among 100 and 10,000 tenants",
    "live": "500 clients that follow one stream",
    "queue": "the fair queue, beside refusing and beside a plain line",
    "affinity": "how much of a trace's prompts several backends can reuse, beside smg",
    "similar": "hits and mismatches among similar questions",
}
REPLY_ONLY = TARGET / "wasm32-unknown-unknown/wasm/ragweir_reply_only.wasm"


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def build(text: str) -> Path:
    folder = Path(text).resolve()
    if missing := [name for name in BUILT if not (folder / name).is_file()]:
        raise argparse.ArgumentTypeError(f"{folder} lacks {', '.join(missing)}: run `make build`")
    return folder


def arguments() -> argparse.Namespace:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--dist", type=build, default=str(ROOT / "dist"), help="the build to measure")
    common.add_argument("--logs", type=Path, help="keep the servers' configs and logs in this new folder")
    reported = argparse.ArgumentParser(add_help=False, parents=[common])
    reported.add_argument("--out", type=Path, default=TARGET / "bench", help="where the results are saved")

    parser = argparse.ArgumentParser(prog="ragweir_bench", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    flags = commands.add_parser("speed", parents=[reported], help="each path beside its baseline")
    flags.add_argument("--rows", nargs="+", choices=speed.ROWS, default=speed.DEFAULT_ROWS)
    flags.add_argument("--litellm", action="store_true", help="add LiteLLM's row")
    flags.add_argument("--against", type=build, metavar="DIST", help="run ragweir's rows on this build too")
    flags.add_argument("--rounds", type=positive, default=12)
    flags.add_argument("--seconds", type=positive, default=2, help="for each row in each round")
    flags.add_argument("--chart", action="store_true", help="also draw speed.svg")

    flags = commands.add_parser("misses", parents=[reported], help="the CPU and the delay of a call")
    flags.add_argument("--calls", nargs="+", choices=misses.CALLS, default=list(misses.CALLS))
    flags.add_argument("--gateways", nargs="+", choices=misses.GATEWAYS, default=list(misses.GATEWAYS))
    flags.add_argument("--against", type=build, metavar="DIST", help="measure this build of ragweir too")
    flags.add_argument("--rounds", type=positive, default=7)

    flags = commands.add_parser("hold", parents=[common], help="keep one row under load, for a profiler")
    flags.add_argument("row", choices=speed.ROWS)
    flags.add_argument("--seconds", type=positive, default=30)

    flags = commands.add_parser("growth", parents=[reported], help="larger requests, more tenants, more keys")
    flags.add_argument("--parts", nargs="+", choices=growth.PARTS, default=growth.PARTS)
    flags.add_argument("--rounds", type=positive, default=5)
    flags.add_argument("--seconds", type=positive, default=2, help="for each row in each round")
    flags.add_argument("--distinct", type=positive, default=1_000_000, help="keys, and then tenants")

    flags = commands.add_parser("zipf", parents=[reported], help="hit rate and savings on assumed traffic")
    flags.add_argument("--exponents", nargs="+", type=float, default=zipf.EXPONENTS)
    flags.add_argument("--questions", type=positive, default=100_000)
    flags.add_argument("--requests", type=positive, default=200_000, help="for each exponent")
    for name, purpose in STANDALONE.items():
        commands.add_parser(name, help=purpose)
    return parser.parse_args()


def main(given: argparse.Namespace) -> None:
    with scratch_launcher(given.logs) as launcher:
        lab = Lab(launcher, Cores.divide(), given.dist, REPLY_ONLY.resolve(), nginx.start_backend)
        match given.command:
            case "speed":
                rows = given.rows + ["litellm"] * given.litellm
                speed.run(lab, rows, given.against, given.rounds, given.seconds, given.out, given.chart)
            case "misses":
                misses.run(lab, given.calls, given.gateways, given.against, given.rounds, given.out)
            case "hold":
                speed.hold(lab, speed.ROWS[given.row], given.row, given.seconds)
            case "growth":
                growth.run(lab, given.parts, given.rounds, given.seconds, given.distinct, given.out)
            case "zipf":
                zipf.run(lab, given.exponents, given.questions, given.requests, given.out)


if __name__ == "__main__":
    # Unwinds, so that the servers are stopped too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    try:
        if sys.argv[1:] and sys.argv[1] in STANDALONE:
            runpy.run_module(f"ragweir_bench.{sys.argv.pop(1)}", run_name="__main__")
        else:
            main(arguments())
    except (Invalid, Ended, FileNotFoundError, TimeoutError) as fault:
        sys.exit(f"The run is not valid: {fault}")
