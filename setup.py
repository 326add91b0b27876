"""Compiles the kernels. Where that fails, Turnout is installed without them, and uses their Python twins."""

from pathlib import Path
from tempfile import TemporaryDirectory

from setuptools import Extension, setup

KERNELS = Path("src/turnout/kernels")

compiled = Extension(
    "turnout.kernels.compiled",
    [str(KERNELS / "compiled.pyx")],
    include_dirs=[str(KERNELS)],
    extra_compile_args=["-O3", "-g0"],
    optional=True,
)

# Setuptools puts all that it finds in its build folder into the wheel, even what an earlier build left there. So each
# build gets an empty folder, which also takes the C that Cython writes.
with TemporaryDirectory(prefix="turnout-build-") as folder:
    setup(ext_modules=[compiled], options={"build": {"build_base": folder}, "build_ext": {"cython_c_in_temp": True}})
