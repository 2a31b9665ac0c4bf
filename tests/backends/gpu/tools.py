"""The compilers that these tests need."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest


def require(present, tool):
    """Skip for want of a tool, but never in CI."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{tool} is not installed")


def require_gcc():
    require(shutil.which("g++"), "g++")


def sanitizer_runtime(name):
    """The library that Python must load first to run code built with this sanitizer."""
    require_gcc()
    path = subprocess.check_output(["g++", f"-print-file-name=lib{name}.so"], text=True).strip()
    require(Path(path).is_absolute(), f"lib{name}")
    return path
