#!/usr/bin/env bash
# Runs the native core's tests on an emulated aarch64: on_aarch64.sh PYTHON FOLDER [pytest's arguments]
set -euo pipefail
python=$1 folder=$(realpath -m "$2")
shift 2

if [ ! -e "$folder/ready" ]; then
    CONDA_OVERRIDE_GLIBC=2.28 micromamba create --quiet --yes --no-pyc --prefix "$folder/python" \
        --platform linux-aarch64 --channel conda-forge python=3.11 --no-deps \
        libffi libzlib libgcc libstdcxx bzip2 liblzma openssl libexpat libuuid
    "$python" -m pip install --quiet --no-compile --upgrade --target "$folder/packages" \
        --only-binary :all: --python-version 3.11 --platform manylinux_2_28_aarch64 \
        --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 \
        cloudpickle lazy_loader llvmlite ml_dtypes msgpack numpy psutil pytest pytest-timeout \
        threadpoolctl
    touch "$folder/ready"
fi

aarch64-linux-gnu-gcc -shared -fPIC -std=c11 -O3 -fno-strict-aliasing graphspan/native/*.c \
    graphspan/native/*/*.c -o "$folder/core.so"
LD_LIBRARY_PATH="$folder/python/lib" PYTHONPATH="$PWD:$folder/packages" \
    qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu "$folder/python/bin/python3.11" \
    tests/native/with_core.py "$folder/core.so" "$@"
