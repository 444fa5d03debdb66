"""The native core, which an install without a C compiler leaves out. See pyproject.toml too."""

from glob import glob

from setuptools import Extension, setup

core = Extension(
    "graphspan.native._core",
    sources=sorted(glob("graphspan/native/**/*.c", recursive=True)),
    depends=sorted(glob("graphspan/native/**/*.h", recursive=True)),
    extra_compile_args=["-std=c11", "-O3", "-g0", "-fno-strict-aliasing", "-fvisibility=hidden"],
    extra_link_args=["-pthread"],
    optional=True,
    # It is loaded with ctypes, and uses nothing of Python's.
    py_limited_api=True,
)

setup(ext_modules=[core], options={"bdist_wheel": {"py_limited_api": "cp311"}})
