"""Compiles the kernel into the wheel, so that the first label after an install need not wait."""

import os
import subprocess
import sys
from tempfile import TemporaryDirectory

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileKernel(BuildHookInterface):
    def initialize(self, version, build_data):
        if version == "editable":  # its source is going to change
            return
        self.folder = TemporaryDirectory()
        with TemporaryDirectory() as cache:
            done = subprocess.run(
                [sys.executable, "-B", "-m", "streamlabel.kernel.build", self.folder.name],
                cwd=self.root,
                env={**os.environ, "NUMBA_CACHE_DIR": cache},
            )
        if done.returncode:
            self.app.display_warning("The kernel did not compile. It will try on its first run.")
        else:
            build_data["force_include"][self.folder.name] = "streamlabel/kernel/runtime/prebuilt"
