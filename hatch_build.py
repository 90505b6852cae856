"""Compiles the kernels into the wheel. Where that fails, the wheel runs on their reference."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from setuptools import Distribution, Extension
from setuptools.errors import BaseError, CCompilerError

KERNELS = "chunkwell_encoders/kernels"


def compile_kernels(root: Path, output: Path, flags: tuple[str, ...] = ("-O3",)) -> Path:
    """The extension module, built under `output` with Python's compiler, or the one in CC."""
    extension = Extension(
        "_compiled",
        sorted(map(str, (root / "encoders" / KERNELS / "c").glob("*.c"))),
        extra_compile_args=["-std=gnu11", "-fwrapv", "-fvisibility=hidden", *flags],
    )
    command = Distribution({"ext_modules": [extension]}).get_command_obj("build_ext")
    command.build_lib = command.build_temp = str(output)
    command.ensure_finalized()
    command.run()
    return Path(command.get_ext_fullpath(extension.name))


class KernelsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root, self._scratch = Path(self.root), tempfile.TemporaryDirectory()
        try:
            module = compile_kernels(root, Path(self._scratch.name))
        except (BaseError, CCompilerError) as error:
            self.app.display_warning(f"Chunkwell will be slower: it cannot compile here ({error})")
            return
        if version == "editable":
            in_place = root / "encoders" / KERNELS / module.name
            in_place.unlink(missing_ok=True)  # A running process may have it mapped.
            shutil.copy(module, in_place)
        else:
            build_data["force_include"][str(module)] = f"{KERNELS}/{module.name}"
            build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, *_: Any) -> None:
        self._scratch.cleanup()
