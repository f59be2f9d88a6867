import pytest
from harness import DIST, Backend, Issuer
from harness.stack import Stack


def pytest_sessionstart():
    if not (DIST / "ragweir").exists():
        pytest.exit("dist/ is not built: run `make test-e2e`", returncode=1)


@pytest.fixture
async def backend():
    async with Backend() as backend:
        yield backend


@pytest.fixture
async def stack(tmp_path, backend):
    """Fails the test if anything that it started logs a crash."""
    async with Stack(tmp_path, backend) as stack:
        yield stack


@pytest.fixture
def issuer(tmp_path):
    return Issuer(tmp_path)
