"""`make bench`: ragweir's paths beside Envoy's own, and beside other caches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import metadata
from pathlib import Path
from statistics import median

from rig.keys import issued_key

from ragweir_bench import checks, envoy, litellm, machine, nginx, tensorzero
from ragweir_bench.lab import Lab, version
from ragweir_bench.measure import Row, Running, Sample, interleave, start, worker_threads
from ragweir_bench.report import Figure, Spread, gateway_cpu, met, publish, ratio, setting, table, throughput
from ragweir_bench.traffic import (
    API_KEY,
    Traffic,
    new_questions,
    prompts_of_new_users,
    repeated_prompts,
    repeated_questions,
)

MODULE_LIMIT_MIB, BRIDGE_LIMIT_MIB = 2.5, 50
PROCESSES = ("gateway", "bridge", "redis", "backend", "wrk")
QUESTIONS = 500
PROMPT_KIB, USUAL_PROMPT_KIB = (4, 32, 256), 32

repeated = partial(repeated_questions, QUESTIONS)
without_local_cache = partial(envoy.ragweir, local_cache=0)


def with_issued_key() -> Traffic:
    return Traffic([each.replace(API_KEY.encode(), issued_key(0).encode()) for each in repeated().requests])


ROWS = {
    "direct": Row("Envoy `direct_response`", envoy.direct_response, repeated, checks.REPLIED),
    "local-hit": Row("ragweir, local hit", envoy.ragweir, repeated, checks.LOCAL_HIT),
    "key-hit": Row(
        "ragweir, local hit, issued key",
        partial(envoy.ragweir, tenant="api_key"),
        with_issued_key,
        checks.LOCAL_HIT,
    ),
    "logged-hit": Row(
        "ragweir, local hit, logged", partial(envoy.ragweir, logged=True), repeated, checks.LOCAL_HIT
    ),
    "redis-hit": Row("ragweir, Redis hit", without_local_cache, repeated, checks.REDIS_HIT),
    "sealed-hit": Row(
        "ragweir, Redis hit, sealed", partial(without_local_cache, sealed=True), repeated, checks.REDIS_HIT
    ),
    "reply-only": Row("Wasm filter that only replies", envoy.reply_only, repeated, checks.REPLIED),
    "nginx": Row("nginx `proxy_cache`, hit", nginx.proxy_cache, repeated, checks.PEER_HIT),
    "tensorzero": Row(
        "TensorZero, Redis hit",
        tensorzero.redis_cache,
        partial(tensorzero.repeated_questions, QUESTIONS),
        checks.TENSORZERO_HIT,
    ),
    "litellm": Row("LiteLLM, Redis hit", litellm.redis_cache, repeated, checks.LITELLM_HIT, stretch=3),
    "no-policy": Row("ragweir, no policy", envoy.ragweir, partial(repeated, "/v1/other"), checks.PROXIED),
    "proxy": Row("Envoy, plain proxying", envoy.plain_proxy, repeated, checks.PROXIED),
    "copy": Row(
        "Wasm filter that only copies", partial(envoy.reply_only, answer=""), repeated, checks.PROXIED
    ),
    "miss": Row("ragweir, miss, stored", envoy.ragweir, new_questions, checks.STORED_MISS),
}
ROWS |= {
    f"{name}-1": replace(ROWS[name], title=f"{ROWS[name].title}, 1 connection", connections=1)
    for name in ("direct", "reply-only", "local-hit")
}


def rows_with_prompts(kib: int) -> dict[str, Row]:
    names = ["direct", "local-hit"] + ["redis-hit"] * (kib == USUAL_PROMPT_KIB)
    rows = {
        f"{name}-{kib}k": replace(
            ROWS[name], title=f"{ROWS[name].title}, {kib} KiB", traffic=partial(repeated_prompts, kib)
        )
        for name in names
    }
    if kib == USUAL_PROMPT_KIB:
        hit = rows[f"local-hit-{kib}k"]
        traffic = partial(prompts_of_new_users, kib)
        rows[f"new-bytes-{kib}k"] = replace(hit, title=f"{hit.title} of new bytes", traffic=traffic)
    return rows


ROWS |= {name: row for kib in PROMPT_KIB for name, row in rows_with_prompts(kib).items()}
DEFAULT_ROWS = [name for name in ROWS if name != "litellm"]


def of_other_build(name: str) -> str:
    return f"{name}-other"


def chosen_rows(names: Sequence[str], against: Path | None) -> dict[str, Row]:
    """A row of the other build runs next to its twin, so that the two meet the same machine."""

    def on(dist: Path, row: Row) -> Row:
        title = f"{row.title}, other build"
        return replace(row, title=title, start=lambda lab: row.start(replace(lab, dist=dist)))

    rows = {}
    for name, row in ROWS.items():
        if name in names:
            rows[name] = row
            if against and row.start in (envoy.ragweir, without_local_cache):
                rows[of_other_build(name)] = on(against, row)
    return rows


def median_latency(sample: Sample) -> float:
    return sample.latency_us["p50"]


def hits_per_core(sample: Sample) -> float:
    return 1e6 / sum(sample.cpu_us.get(name, 0) for name in ("gateway", "bridge", "redis"))


@dataclass(frozen=True)
class Comparison:
    title: str
    row: str
    base: str
    figure: Figure = throughput
    at_least: float | None = None
    at_most: float | None = None

    def verdict(self, measured: float) -> str:
        if self.at_least is not None:
            return f"≥ {self.at_least:g}: {met(measured >= self.at_least)}"
        if self.at_most is not None:
            return f"≤ {self.at_most:g}: {met(measured <= self.at_most)}"
        return ""


COMPARISONS = [
    Comparison("Local hit / `direct_response`", "local-hit", "direct", at_least=0.55),
    Comparison("Local hit / `direct_response`, median latency at 1 connection",
               "local-hit-1", "direct-1", median_latency),
    Comparison("Wasm that only replies / `direct_response`, median latency at 1 connection",
               "reply-only-1", "direct-1", median_latency),
    Comparison("Local hit, by one of 100,000 keys / by a header", "key-hit", "local-hit", at_least=0.91),
    Comparison("Local hit, logged / not logged", "logged-hit", "local-hit"),
    Comparison("Redis hit / `direct_response`", "redis-hit", "direct", at_least=0.42),
    Comparison("Redis hit, sealed / in the clear", "sealed-hit", "redis-hit", at_least=0.9),
    Comparison("Local hit / `direct_response`, 4 KiB", "local-hit-4k", "direct-4k"),
    Comparison("Local hit / `direct_response`, 32 KiB", "local-hit-32k", "direct-32k", at_least=0.22),
    Comparison("Redis hit / `direct_response`, 32 KiB", "redis-hit-32k", "direct-32k"),
    Comparison("Local hit / `direct_response`, 32 KiB of new bytes", "new-bytes-32k", "direct-32k"),
    Comparison("Local hit / `direct_response`, 256 KiB", "local-hit-256k", "direct-256k"),
    Comparison("Local hit / TensorZero, hits per core", "local-hit", "tensorzero", hits_per_core, at_least=2),
    Comparison("Redis hit / TensorZero, hits per core", "redis-hit", "tensorzero", hits_per_core, at_least=2),
    Comparison("Redis hit / LiteLLM, hits per core", "redis-hit", "litellm", hits_per_core, at_least=100),
    Comparison("Miss, stored / plain proxying", "miss", "proxy", at_least=0.4),
    Comparison("No policy / plain proxying", "no-policy", "proxy"),
    Comparison("Wasm that only copies / plain proxying", "copy", "proxy"),
    Comparison("Wasm that only replies / `direct_response`", "reply-only", "direct"),
    Comparison("Local hit / Wasm that only replies", "local-hit", "reply-only"),
    Comparison("Local hit / nginx `proxy_cache`", "local-hit", "nginx"),
]  # fmt: skip


@dataclass(frozen=True)
class Compared:
    title: str
    ratio: Spread
    by_gateway_cpu: Spread | None
    """What the ratio of throughputs would be if only the gateway's core set the pace."""
    target: str


def between_builds() -> list[Comparison]:
    return [
        Comparison(f"{row.title} / the other build", name, of_other_build(name)) for name, row in ROWS.items()
    ]


def compare(samples: Mapping[str, Sequence[Sample]]) -> list[Compared]:
    compared = []
    for each in COMPARISONS + between_builds():
        if each.row in samples and each.base in samples:
            row, base = samples[each.row], samples[each.base]
            measured = ratio(each.figure, row, base)
            by_cpu = ratio(gateway_cpu, base, row) if each.figure is throughput else None
            compared.append(Compared(each.title, measured, by_cpu, each.verdict(measured.median)))
    return compared


def rows_table(rows: Mapping[str, Row], samples: Mapping[str, Sequence[Sample]]) -> str:
    def cells(name: str, taken: Sequence[Sample]) -> list[str]:
        latency = [median(each.latency_us[rank] for each in taken) / 1000 for rank in taken[0].latency_us]
        cpu = [median(each.cpu_us.get(process, 0) for each in taken) for process in PROCESSES]
        busy = [median(each.busy[group] for each in taken) for group in ("gateway", "others")]
        return [
            rows[name].title,
            f"{Spread.of(map(throughput, taken)):,.0f}",
            " / ".join(f"{ms:.3g}" if ms < 100 else f"{ms:,.0f}" for ms in latency),
            *(f"{us:,.1f}" if us >= 0.05 else "–" for us in cpu),
            " / ".join(f"{share:.0%}" for share in busy),
        ]

    head = ["Row", "Requests/s", "p50 / p90 / p99, ms", "Gateway, µs", "Bridge, µs", "Redis, µs"]
    head += ["Backend, µs", "wrk, µs", "Busy: gateway's core / others"]
    return table(head, [cells(name, taken) for name, taken in samples.items()])


def ratios_table(compared: Sequence[Compared]) -> str:
    def cells(each: Compared) -> list[str]:
        by_cpu = f"{each.by_gateway_cpu:.2f}" if each.by_gateway_cpu else ""
        return [each.title, f"{each.ratio:.2f}", by_cpu, each.target]

    return table(["Ratio", "Measured", "By the gateway's CPU", "Target"], [cells(each) for each in compared])


def sizes(lab: Lab, running: Sequence[Running]) -> dict[str, tuple[float, float]]:
    """Each in MiB, with its limit."""
    found = {"`ragweir.wasm`": ((lab.dist / "ragweir.wasm").stat().st_size / machine.MIB, MODULE_LIMIT_MIB)}
    own = [each.subject.parts for each in running if each.name in ROWS]
    if bridges := [parts["bridge"] for parts in own if "bridge" in parts]:
        found["Bridge, peak resident"] = (max(each.peak_resident_mib() for each in bridges), BRIDGE_LIMIT_MIB)
    return found


def run(
    lab: Lab, names: Sequence[str], against: Path | None, rounds: int, seconds: int, out: Path, chart: bool
) -> None:
    rows = chosen_rows(names, against)
    running = start(lab, rows)
    samples = interleave(running, rounds, seconds)
    compared, measured_sizes = compare(samples), sizes(lab, running)

    where = setting(lab)
    if "tensorzero" in names:
        where += f", TensorZero {metadata.version('tensorzero')}"
    if "litellm" in names:
        where += f", LiteLLM {version('litellm', '--version')}"
    size_rows = [
        [name, f"{mib:.3f}", f"< {limit}: {met(mib < limit)}"]
        for name, (mib, limit) in measured_sizes.items()
    ]
    disturbance = median(sample.disturbance for taken in samples.values() for sample in taken)
    paragraphs = [
        f"{where}. Median (lowest–highest) of {rounds} rounds of {seconds} s. "
        f"Other work took {disturbance:.0%} of the machine.",
        rows_table(rows, samples),
        ratios_table(compared),
        table(["Size", "MiB", "Target"], size_rows),
    ]
    figures = {"setting": where, "seconds": seconds, "ratios": compared, "samples": samples}
    publish(
        out, "speed", paragraphs, figures | {"mib": {name: mib for name, (mib, _) in measured_sizes.items()}}
    )
    if chart:
        # matplotlib is installed only for this.
        from ragweir_bench.chart import draw

        loaded = {rows[name].title: taken for name, taken in samples.items() if rows[name].connections > 1}
        draw({title: Spread.of(map(throughput, taken)) for title, taken in loaded.items()}, out / "speed.svg")


def hold(lab: Lab, row: Row, name: str, seconds: int) -> None:
    """Keeps one row under load, for a profiler."""
    (running,) = start(lab, {name: row})
    running.warm_up()
    pids = " ".join(f"{part}={process.popen.pid}" for part, process in running.subject.parts.items())
    print(
        f"ready {pids} worker={worker_threads(running.subject)[0]} listen={running.subject.address}",
        flush=True,
    )
    sample = running.measure(seconds)
    cpu = ", ".join(f"{part} {us:.1f}" for part, us in sample.cpu_us.items())
    print(f"{sample.per_second:,.0f} requests/s; µs of CPU for each: {cpu}")
    print(f"{sample.requests} requests; counted: {sample.counted}")
