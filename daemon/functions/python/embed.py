"""Writes the Python package as a zip file in a C header: embed.py PACKAGE HEADER DEPFILE.

The worker carries its own host, so any interpreter can run it and the two always match.
"""

import io
import sys
import zipfile
from pathlib import Path


def main() -> None:
    package, header, depfile = map(Path, sys.argv[1:])
    sources = {str(file.relative_to(package.parent)): file for file in package.rglob("*.py")}
    sources["__main__.py"] = package / "host" / "__main__.py"
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for name, file in sorted(sources.items()):
            # A ZipInfo has a fixed date, which keeps the build reproducible.
            zipped.writestr(zipfile.ZipInfo(name), file.read_bytes(), zipfile.ZIP_DEFLATED)
    numbers = ",".join(map(str, archive.getvalue()))
    header.write_text(f"static const unsigned char td_python_package[] = {{{numbers}}};\n")
    needed = " ".join(str(file).replace(" ", "\\ ") for file in sources.values())
    depfile.write_text(f"{header}: {needed}\n")


if __name__ == "__main__":
    main()
