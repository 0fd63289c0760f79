"""The shared library as it is built and installed."""

import json
import re
import subprocess

from harness import BUILD, PATIENCE, ROOT


def output(*command):
    return subprocess.run(
        command, capture_output=True, text=True, timeout=PATIENCE, check=True
    ).stdout


def test_it_exports_what_the_header_declares_and_nothing_else():
    header = (ROOT / "client" / "include" / "tensord.h").read_text()
    code = re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)
    declared = {f"{name}@@TENSORD_0" for name in re.findall(r"\b(tensord_\w+)\(", code)}
    library = BUILD / "client" / "lib" / "libtensord.so.0"
    exported = set(output("nm", "-D", "--defined-only", "-j", library).split())
    assert exported - {"TENSORD_0"} == declared


def test_the_library_its_header_and_its_pkg_config_file_are_installed():
    installed = json.loads((BUILD / "meson-info" / "intro-installed.json").read_text()).values()
    for ending in ("/include/tensord.h", "/libtensord.so.0", "/pkgconfig/tensord.pc"):
        assert any(path.endswith(ending) for path in installed), ending
    flags = output("pkg-config", "--libs", BUILD / "meson-private" / "tensord.pc")
    assert "-ltensord" in flags.split()
