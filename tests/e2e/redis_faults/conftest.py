import pytest
from fleet.processes import Processes
from fleet.servers import Servers


@pytest.fixture
def servers(tmp_path):
    with Processes(tmp_path) as processes:
        yield Servers(processes)
