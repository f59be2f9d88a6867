"""A filter whose VM has failed starts afresh, and the health check says so meanwhile."""

import pytest
from harness import DIST, eventually, policy
from harness.stack import Stack

MEMORY_SECTION = 5


def leb128(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + leb128(number // 128)


def with_most_pages(module, pages):
    """The same module, with a memory that cannot grow past so many pages of 64 KiB."""
    at = 8
    while True:
        size = shift = 0
        for start in range(at + 2, at + 7):
            size, shift = size | (module[start - 1] & 127) << shift, shift + 7
            if module[start - 1] < 128:
                break
        if module[at] == MEMORY_SECTION:
            limits = b"\1\1" + module[start + 2 : start + size] + leb128(pages)
            return module[: at + 1] + leb128(len(limits)) + limits + module[start + size :]
        at = start + size


async def test_a_filter_that_runs_out_of_memory_serves_again_within_seconds(tmp_path, backend):
    (tmp_path / "ragweir").symlink_to(DIST / "ragweir")
    (tmp_path / "ragweir.wasm").write_bytes(with_most_pages((DIST / "ragweir.wasm").read_bytes(), 256))
    with pytest.raises(AssertionError, match="a log shows a crash"):  # noqa: PT012
        async with Stack(tmp_path, backend) as stack:
            config = stack.envoy_config(policy(max_body="16MiB"), dist=tmp_path)
            gateway = await stack.envoy(config, await stack.bridge(await stack.redis()), own_process=True)

            async def health():
                return (await gateway.get("/_ragweir/ready")).status

            async def hits():
                return (await gateway.ask()).outcome == "hit"

            await eventually(hits)
            for _ in range(2):
                assert await health() == 200
                assert (await gateway.ask("x" * (15 << 20))).status == 503
                await eventually(hits, seconds=10)
    assert len(backend.calls) == 1
