"""Which core runs what, and what each process and core has used. Linux only."""

import os
import platform
import re
import resource
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import psutil
from rig.processes import Process

MIB = 1 << 20


@dataclass(frozen=True)
class Cores:
    gateway: int
    """For the one thread that serves clients."""
    others: tuple[int, ...]
    """For everything else. On a machine of one core, that same core."""

    @property
    def every(self) -> set[int]:
        return {self.gateway, *self.others}

    @staticmethod
    def divide() -> "Cores":
        if sys.platform != "linux":
            sys.exit("the benchmarks pin threads to cores, which needs Linux")
        *others, gateway = sorted(os.sched_getaffinity(0))
        return Cores(gateway, tuple(others or [gateway]))


def pin(thread: int, cores: Iterable[int]) -> None:
    if sys.platform == "linux":
        os.sched_setaffinity(thread, cores)


def threads(process: Process) -> dict[int, str]:
    """The name of each, by its id."""
    tasks = Path(f"/proc/{process.popen.pid}/task").iterdir()
    return {int(task.name): (task / "comm").read_text().strip() for task in tasks}


def cpu_seconds(parts: Mapping[str, Process]) -> dict[str, float]:
    """User and system time so far. wrk is the only child that ends during a measurement."""
    times = {name: psutil.Process(part.popen.pid).cpu_times() for name, part in parts.items()}
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = {name: used.user + used.system for name, used in times.items()}
    return seconds | {"wrk": ended.ru_utime + ended.ru_stime}


def exact_cpu_seconds(process: Process) -> float:
    """In nanoseconds, where `cpu_seconds` counts hundredths. It leaves out threads that have ended."""
    tasks = Path(f"/proc/{process.popen.pid}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def idle_seconds(cores: Cores) -> dict[str, float]:
    """So far, as the mean of each group's cores."""
    idle = [core.idle + getattr(core, "iowait", 0) for core in psutil.cpu_times(percpu=True)]
    groups = {"gateway": {cores.gateway}, "others": set(cores.others), "every": cores.every}
    return {name: fmean(idle[core] for core in group) for name, group in groups.items()}


def description(cores: Cores) -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    kernel = platform.release().split("-")[0]
    return f"{len(cores.every)} cores of {models[0] if models else platform.machine()}, Linux {kernel}"
