import subprocess
import sys


def test_a_client_can_import_the_catalogue_without_the_server():
    script = "import sys, keepline.protocol.catalogue; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-P", "-c", script], text=True).split())
    assert "keepline.protocol.catalogue" in loaded
    assert not loaded & {"keepline.supervisor", "keepline.workers", "trio", "mcp"}
