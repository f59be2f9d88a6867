"""The archive that `make package` makes."""

import hashlib
import subprocess
from pathlib import Path

from harness import ROOT
from harness.installed import assert_serves_a_miss_and_a_hit


def verified(checksums):
    """The names in a file of checksums, once each has been found to match."""
    pairs = [line.split() for line in checksums.read_text().splitlines()]
    for checksum, name in pairs:
        assert hashlib.sha256((checksums.parent / name).read_bytes()).hexdigest() == checksum, name
    return {name for _, name in pairs}


async def test_the_archive_matches_its_checksums_and_runs_where_it_is_unpacked(stack, tmp_path):
    archive = Path(subprocess.check_output([ROOT / "scripts/package.sh", tmp_path], text=True).strip())
    assert verified(tmp_path / f"{archive.name}.sha256") == {archive.name}

    subprocess.run(["tar", "-xzf", archive], cwd=tmp_path, check=True)
    unpacked = tmp_path / archive.name.removesuffix(".tar.gz")
    assert verified(unpacked / "SHA256SUMS") == {"dist/ragweir", "dist/ragweir-bridge", "dist/ragweir.wasm"}
    assert (unpacked / "LICENSE").exists()
    subprocess.run([unpacked / "dist/ragweir-bridge", "--version"], check=True)
    await assert_serves_a_miss_and_a_hit(stack, unpacked / "dist/ragweir")
