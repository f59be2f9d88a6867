"""Collects the checks and the table, so that one run shows every failure."""

import sys


class Report:
    def __init__(self) -> None:
        self.program = ""
        self.rows: list[str] = []
        self.failures: list[str] = []

    def begin(self, program: str, version: str) -> None:
        self.program = program
        print(f"\n== {program} {version}", flush=True)

    def expect(self, holds: bool, promise: str) -> None:
        if not holds:
            self.failures.append(f"{self.program}: {promise}")

    def charge(self, request: str, repeat: str, used: int, charged: int, within: float = 0) -> None:
        """The charge may differ from the use by no more than the fraction `within`."""
        self.row(request, repeat, used, charged)
        self.expect(used > 0, f"{request} makes the model work")
        self.expect(
            abs(charged - used) <= within * used, f"{request} is charged within {within:.0%} of its use"
        )

    def no_charge(self, request: str, repeat: str, used: int, charged: int) -> None:
        self.row(request, repeat, used, charged)
        self.expect(used == charged == 0, f"{request} costs nothing")

    def row(self, request: str, repeat: str, used: int, charged: int) -> None:
        self.rows.append(f"{self.program:10} {request:42} {repeat:8} {used:10} {charged:8}")
        print(f"{request}: the model used {used} tokens, and ragweir charged {charged}", flush=True)

    def finish(self) -> None:
        if self.rows:
            print(f"\n{'Program':10} {'Request':42} {'Repeat':8} Model used  Charged", *self.rows, sep="\n")
        if self.failures:
            sys.exit("\n".join(["\nNot true:", *self.failures]))
        print("\nEvery check passed.")
