"""The README's run and the tutorial work as written, through real Envoy and Redis."""

import asyncio
import os
import re
import shlex
import subprocess

import pytest
from harness import DIST, ROOT, free_port
from manual import pages_with

# What differs from one run to the next, in the output that a page shows.
VARIES = {
    r"ttl=\d+": r"ttl=\\d+",
    r"detail=(local|redis)": "detail=(local|redis)",
    "…": ".*",
}
# The default ports may belong to the developer's own gateway. On a second worker, a repeat that comes
# while its answer is being stored is `collapsed`.
UP = "ragweir up --listen 127.0.0.1:10000 --admin 127.0.0.1:9701 --envoy-admin 127.0.0.1:9901 --workers 1"


class Terminal:
    """Where a reader types a page's commands."""

    def __init__(self, stack, folder):
        self._stack, self._folder = stack, folder
        self._ports = {port: str(free_port()) for port in ["8000", "9701", "9901", "10000"]}
        admin = self._moved("127.0.0.1:9701")
        self._environment = {"PATH": f"{DIST}:{os.environ['PATH']}", "RAGWEIR_ADMIN": admin}
        self._functions, self._servers = [], {}
        (folder / "examples").symlink_to(ROOT / "examples")

    async def type(self, command, shown):
        command, shown = self._moved(command.replace("ragweir up", UP)), list(map(self._moved, shown))
        if re.match(r"\w+\(\) \{", command):
            self._functions.append(command)
            return
        assert shown, f"the page shows no output of {command}"
        printed = await (self._serve if shown[0].startswith("ready ") else self._run)(command)
        lines = iter(printed.splitlines())
        for line in shown:
            assert any(map(pattern(line).fullmatch, lines)), f"$ {command}\n{printed}\nlacks: {line}"

    async def _serve(self, command):
        """The page has told the reader to stop the same program first."""
        words = shlex.split(command.removesuffix("&"))
        if earlier := self._servers.get(words[0]):
            earlier.stop()
        server = self._servers[words[0]] = self._stack.run(*words, env=self._environment)
        await server.announced()
        return server.log

    async def _run(self, command):
        shell = ["bash", "-c", "\n".join([*self._functions, command])]
        options = {"env": self._environment, "cwd": self._folder, "text": True, "stdout": subprocess.PIPE}
        return (await asyncio.to_thread(subprocess.run, shell, check=True, **options)).stdout

    def _moved(self, text):
        return re.sub(r"\b\d+\b", lambda number: self._ports.get(number[0], number[0]), text)


def pattern(line):
    expression = re.escape(line)
    for written, allowed in VARIES.items():
        expression = re.sub(written, allowed, expression)
    return re.compile(expression)


@pytest.mark.parametrize("page", pages_with("console"), ids=str)
async def test_a_session_prints_what_its_page_shows(page, stack, tmp_path):
    terminal = Terminal(stack, tmp_path)
    for command, shown in page.commands("console", tmp_path):
        await terminal.type(command, shown)
