"""Compiles the kernels. Where that fails, Turnout is installed without them, and uses their Python twins."""

from pathlib import Path

from setuptools import Extension, setup

KERNELS = Path("src/turnout/kernels")

setup(
    ext_modules=[
        Extension(
            "turnout.kernels.compiled",
            [str(KERNELS / "compiled.pyx")],
            include_dirs=[str(KERNELS)],
            depends=sorted(map(str, (KERNELS / "native").iterdir())),
            extra_compile_args=["-O2", "-g0"],
            optional=True,
        )
    ],
    # The C that Cython writes stays out of the source tree.
    options={"build_ext": {"cython_c_in_temp": True}},
)
