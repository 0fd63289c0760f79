"""Writes the Python package, with its C extension, as a zip file in a C header.

    embed.py EXTENSION PACKAGE HEADER DEPFILE BINDIR LIBDIR

The worker carries its own host, so any interpreter can run it and the two always match. The header
also says where the client library is installed, as seen from the worker's folder.
"""

import io
import json
import os
import sys
import zipfile
from pathlib import Path


def main() -> None:
    extension, package, header, depfile, bindir, libdir = map(Path, sys.argv[1:])
    sources = {str(file.relative_to(package.parent)): file for file in package.rglob("*.py")}
    sources["__main__.py"] = package / "host" / "__main__.py"
    sources[f"{package.name}/{extension.name}"] = extension
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for name, file in sorted(sources.items()):
            # A ZipInfo has a fixed date, which keeps the build reproducible.
            zipped.writestr(zipfile.ZipInfo(name), file.read_bytes(), zipfile.ZIP_DEFLATED)
    numbers = ",".join(map(str, archive.getvalue()))
    library_folder = json.dumps(os.path.relpath(libdir, bindir), ensure_ascii=False)
    header.write_text(
        f"static const unsigned char td_python_package[] = {{{numbers}}};\n"
        f"static const char td_python_library_folder[] = {library_folder};\n"
    )
    needed = " ".join(str(file).replace(" ", "\\ ") for file in sources.values())
    depfile.write_text(f"{header}: {needed}\n")


if __name__ == "__main__":
    main()
