"""What client/lib/from_header.py makes from tensord.h."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HEADER = ROOT / "client" / "include" / "tensord.h"


def generate(what, header, output):
    command = [ROOT / "client" / "lib" / "from_header.py", what, header, output]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)


def test_the_python_signatures_are_current(tmp_path):
    assert generate("signatures", HEADER, tmp_path / "out").returncode == 0
    committed = (ROOT / "client" / "python" / "tensord" / "_signatures.py").read_text()
    assert committed == (tmp_path / "out").read_text(), "run: ninja -C build python-signatures"


def test_a_request_without_its_blocking_form_is_refused(tmp_path):
    (tmp_path / "a.h").write_text("tensord_future *tensord_numel_async(tensord_client *client);")
    done = generate("blocking", tmp_path / "a.h", tmp_path / "out")
    assert done.returncode == 1 and "tensord_numel_async() without its blocking form" in done.stderr
