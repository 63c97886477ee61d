from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

PACKAGE = "shmring"
PACKAGE_DIR = Path("src/shmring")
C_DIR = Path("csrc")


def extension(module, c_folder):
    """One Cython module, linked with every C file in one folder."""
    return Extension(
        f"{PACKAGE}.{module}",
        sources=[f"{PACKAGE_DIR / module.replace('.', '/')}.pyx", *map(str, sorted(c_folder.glob("*.c")))],
        depends=[*map(str, sorted(c_folder.glob("*.h")))],
        include_dirs=[str(c_folder), numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
        extra_compile_args=["-std=gnu11", "-O3", "-fvisibility=hidden"],
    )


setup(
    ext_modules=cythonize(
        [extension("records._framing", C_DIR / "records")],
        build_dir="build/cython",
        compiler_directives={"language_level": 3},
    )
)
