from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

PACKAGE = "shmring"
PACKAGE_DIR = Path("src/shmring")
C_DIR = Path("csrc")


def extension(module, *c_folders):
    """One Cython module, linked with every C file in some folders of C_DIR."""

    def files(pattern):
        return [str(path) for folder in c_folders for path in sorted((C_DIR / folder).glob(pattern))]

    return Extension(
        f"{PACKAGE}.{module}",
        sources=[f"{PACKAGE_DIR / module.replace('.', '/')}.pyx", *files("*.c")],
        depends=files("*.h"),
        include_dirs=[str(C_DIR), numpy.get_include()],
        define_macros=[
            ("NPY_TARGET_VERSION", "NPY_1_25_API_VERSION"),  # also numpy 1.26's
            ("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION"),
            # Compilers stop inlining in a file as large as Cython's; small messages gain a quarter from it.
            ("CYTHON_INLINE", "inline __attribute__((always_inline))"),
        ],
        extra_compile_args=["-std=gnu11", "-O3", "-g0", "-fno-plt", "-fvisibility=hidden"],
    )


setup(
    ext_modules=cythonize(
        [
            extension("channels._core", "os", "memory", "queue", "copy"),
            extension("pool._dispatch"),
            extension("loader.collate._collate", "copy"),
            extension("loader.resume._inspect"),
            extension("records._framing", "records"),
        ],
        build_dir="build/cython",
        compiler_directives={"language_level": 3},
    )
)
