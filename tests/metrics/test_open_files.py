import subprocess
import sys

import pytest

SCRIPT = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (256, {files}))
from shunter.metrics.open_files import connection_limits
print(*connection_limits(), resource.getrlimit(resource.RLIMIT_NOFILE)[0])
"""


@pytest.mark.parametrize("files", [1024, 4096])
def test_full_servers_leave_files_for_the_api_client(files):
    """It needs a process of its own, since a hard limit cannot be raised again."""
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT.format(files=files)], text=True)
    reports, probes, agents, allowed = map(int, printed.split())

    assert allowed == files
    assert min(reports, probes, agents) >= 128
    assert reports + probes + 2 * agents <= files - 512
