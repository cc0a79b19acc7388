"""Builds the package: its identity comes from meta.yaml, and the shipped files go inside it."""

import shutil
from pathlib import Path

import yaml
from setuptools import setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).parent


class BuildWithShippedFiles(build_py):
    """Copies the top-level data to where `runner.shipped` looks for it once installed."""

    def run(self) -> None:
        super().run()
        target = Path(self.build_lib, "runner", "_shipped")
        shutil.rmtree(target, ignore_errors=True)
        for folder in ("models", "configs"):
            shutil.copytree(ROOT / folder, target / folder)
        shutil.copy(ROOT / "meta.yaml", target)


meta = yaml.safe_load((ROOT / "meta.yaml").read_text(encoding="utf-8"))
setup(
    version=meta["version"],
    description=meta["description"],
    cmdclass={"build_py": BuildWithShippedFiles},
)
