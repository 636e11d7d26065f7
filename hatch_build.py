"""Puts machine code into the wheel, so that the first calls after an install need not wait."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileKernel(BuildHookInterface):
    def initialize(self, version, build_data):
        if version == "editable":  # its source is going to change
            return
        self.folder = TemporaryDirectory()
        with TemporaryDirectory() as cache:
            done = subprocess.run(
                [sys.executable, "-B", "-m", "streamlabel.precompile"],
                cwd=self.root,
                env={**os.environ, "NUMBA_CACHE_DIR": cache},
            )
            for file in Path(cache).rglob("*.bin"):
                shutil.copy(file, self.folder.name)
        if done.returncode:
            self.app.display_warning("Not everything compiled. The rest will on its first call.")
        build_data["force_include"][self.folder.name] = "streamlabel/kernel/runtime/prebuilt"
