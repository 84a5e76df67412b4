"""Compiles the kernels when the package is built. Without them, the package still works."""

import runpy
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class KernelsHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build = runpy.run_path(str(Path(self.root, "specchat/backends/llamacpp/kernels/build.py")))
        if not build["SUPPORTED"]:
            return
        # A checkout stays on its machine, and needs no form that this processor cannot run.
        forms = build["runnable_sets"]() if version == "editable" else build["INSTRUCTION_SETS"]
        failed = build["build_all"](forms)
        for form, error in failed.items():
            self.app.display_warning(f"The {form.name} kernels were not compiled: {error}")
        if libraries := [form.library for form in forms if form not in failed]:
            build_data["artifacts"] += [f"/{path.relative_to(self.root)}" for path in libraries]
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data.update(pure_python=False, tag=f"py3-none-{platform}")
        else:
            self.app.display_warning(f"Without its kernels, {build['WHAT_IS_LOST']}.")
