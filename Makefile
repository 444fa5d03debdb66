PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-aarch64 test-slow test-operations test-tensorflow test-torch test-array-api lint docs wheel-demo bench bench-gpu fuzz soak clean

demo: .venv/.examples
	$(BIN)/python examples/shallow_water.py
	$(BIN)/python examples/train_digits.py

test: .venv/.dev
	$(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

test-slow: .venv/.dev
	$(BIN)/python -m pytest -q -m slow

# Two Ray nodes in network namespaces, with Ray's job server and metrics. Needs `prometheus`.
test-operations: .venv/.dev .venv/ray-default
	$(BIN)/python -m pytest -q -m slow tests/cluster/test_operations.py

# The files that TensorFlow writes, and what it computes from them, against ours.
test-tensorflow: .venv/.dev .venv-tensorflow/.installed
	TENSORFLOW_PYTHON=$(CURDIR)/.venv-tensorflow/bin/python $(BIN)/python -m pytest -q -m slow \
		tests/tensorflow_files tests/tensorflow_graphs tests/compat $(ARGS)

# Downloads about 2 GB of models. timm needs a torchvision, which chooses its own PyTorch.
test-torch: .venv-torch/.installed
	.venv-torch/bin/python -m pytest -q -m "slow or not slow" tests/torch_modules $(ARGS)

.venv-torch/.installed: pyproject.toml setup.py | $(BIN)/python
	@echo "Installing graphspan, PyTorch and timm into .venv-torch, which can download gigabytes ..."
	@$(BIN)/python -m venv .venv-torch
	@.venv-torch/bin/pip install --quiet --editable ".[torch]" timm "transformers>=5" pytest pytest-timeout
	@touch $@

# SUITE is a checkout of data-apis/array-api-tests, with its submodule. Every Array is split.
test-array-api: .venv/.dev
	@test -d "$(SUITE)/array_api_tests" || { echo "Give the suite's folder, as in: make $@ SUITE=../array-api-tests"; exit 1; }
	$(BIN)/python -m pip install --quiet --requirement "$(SUITE)/requirements.txt"
	cd "$(SUITE)" && PYTHONPATH="$(CURDIR)/tests" ARRAY_API_TESTS_MODULE=support.split_namespace \
		"$(CURDIR)/$(BIN)/python" -m pytest -q array_api_tests --disable-deadline --derandomize \
		--max-examples 20 --numprocesses auto --xfails-file "$(CURDIR)/tests/numpy/array_api_failures.txt" $(ARGS)

# Needs micromamba, and Debian's gcc-aarch64-linux-gnu and qemu-user.
test-aarch64: .venv/.dev
	tests/native/on_aarch64.sh $(BIN)/python build/aarch64 $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict -p graphspan
	$(BIN)/lint-imports

# Every warning fails the build: a broken link or anchor, or a page that docs/index.md leaves out.
docs: .venv/.docs
	$(BIN)/python -m sphinx --quiet --fresh-env --fail-on-warning docs build/docs
	@echo "The manual is at build/docs/index.html"

# Runs the demo as a user of the wheel would: outside the checkout, beside a worker.py of their own.
wheel-demo: .venv/.dev
	set -e; folder=$$(mktemp -d); trap 'rm -rf "$$folder"' EXIT; \
	$(BIN)/python -m build --outdir "$$folder" . > "$$folder/build.log" 2>&1 \
		|| { cat "$$folder/build.log"; exit 1; }; \
	$(BIN)/python -m venv "$$folder/venv"; \
	cp examples/shallow_water.py examples/train_digits.py "$$folder"; cd "$$folder"; \
	echo 'raise ImportError("graphspan imported the wrong worker")' > worker.py; \
	venv/bin/pip install --quiet "$$(echo graphspan-*.whl)[examples]"; \
	venv/bin/python shallow_water.py --size 64 --steps 30; \
	venv/bin/python train_digits.py

# For example: make bench ARGS="relay-2 train --systems graphspan tensorflow"
bench: .venv/.bench
	$(BIN)/python -m benchmarks $(ARGS)
ifndef ARGS
	failed=0; for name in kernels narrow placement iterative sharding arrays mpi decoder training scale plan prefetch tracing startup; do \
		$(BIN)/python -m benchmarks.$$name || failed=1; \
	done; exit $$failed
endif

# Needs CuPy in .venv: the extra cuda12 or cuda13.
bench-gpu: .venv/.dev
	$(BIN)/python -m benchmarks.gpu $(ARGS)

fuzz: .venv/.dev .venv/.fuzz
	$(BIN)/python -m tests.fuzz $(ARGS)

soak: .venv/.dev
	$(BIN)/python -m benchmarks.soak $(ARGS)

clean:
	rm -rf .venv .venv-torch .venv-tensorflow build dist graphspan.egg-info graphspan/native/*.so docs/reference/generated

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "graphspan needs Python 3.11 or later. Name one, as in: make demo PYTHON=python3.13"; \
		exit 1; }
	@$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

# Apart from the rest, since with these packages every Ray that a test starts would be slower.
.venv/ray-default: | .venv/.dev
	$(BIN)/python -m pip install --quiet --no-compile --target $@ \
		"ray[default]==$$($(BIN)/python -c 'import ray; print(ray.__version__)')"

.venv-tensorflow/.installed:
	$(PYTHON) -m venv .venv-tensorflow
	.venv-tensorflow/bin/python -m pip install --quiet tensorflow tf_keras pillow
	@touch $@

# Marks that the extra of this name is installed. Compiling every module would take most of the time,
# and Python keeps the bytecode of those that are used, unless it has been told not to.
.venv/.%: pyproject.toml setup.py $(wildcard graphspan/native/*.[ch] graphspan/native/*/*.[ch]) | $(BIN)/python
	@echo "Installing graphspan[$*] into .venv, which can download gigabytes ..."
	@$(BIN)/python -m pip install --quiet $(if $(PYTHONDONTWRITEBYTECODE),,--no-compile) --editable ".[$*]"
	@touch $@
