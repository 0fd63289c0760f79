"""Stands in for the package. Its hub is the folder that HUB names."""

import os
from pathlib import Path


def snapshot_download(name, allow_patterns=None):
    folder = Path(os.environ["HUB"]) / name
    if not folder.is_dir():
        raise OSError("404 Client Error.\n\nRepository Not Found")
    return str(folder)


def hf_hub_download(name, file):
    return f"{snapshot_download(name)}/{file}"
