# The interpreter for .venv. If unset, uv finds or downloads the version in .python-version.
PYTHON ?=
# cpu, cu126 (for a P40 and other GPUs before Turing) or default. Chosen from the GPU unless set.
TORCH_BUILD ?= auto
BIN := .venv/bin
# Much of a test on Ray is waiting for processes, so two files run at a time, in their order.
PYTEST := $(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder
# Every Ray worker imports ray_asr, so its bytecode must be cached.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-fast lint docs constraints benchmark-gpu

install: .venv/installed-$(TORCH_BUILD)

.venv/installed-$(TORCH_BUILD): pyproject.toml .python-version constraints.txt scripts/install.py
	@sh scripts/create_venv.sh $(PYTHON)
	$(BIN)/python scripts/install.py $(TORCH_BUILD)
	@rm -f .venv/installed-*
	@touch $@

demo: install
	$(BIN)/ray-asr demo

test: install
	$(PYTEST)

test-fast: install
	$(PYTEST) -m 'not ray and not slow'

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy ray_asr/api.py  # the run above reads api.pyi instead
	$(BIN)/lint-imports --no-cache

docs: install
	$(BIN)/python scripts/write_settings_page.py
	$(BIN)/python scripts/write_api_stub.py

# torch and its CUDA libraries differ by build, so scripts/install.py pins torch instead.
constraints: install
	$(BIN)/uv pip compile --quiet --system-certs --upgrade --extra test --no-header --no-annotate \
		pyproject.toml | grep -v -E '^(nvidia|cuda|triton|torch==)' > constraints.new
	mv constraints.new constraints.txt

# DATA is a corpus of a few hours. This takes about half an hour, and downloads whisper-medium.
benchmark-gpu: install
	$(BIN)/python -m pytest tests/cuda
	$(BIN)/python -m benchmarks gpu --data "$(DATA)" --steps 20
	$(BIN)/python -m benchmarks capped --data "$(DATA)" --model whisper-medium --steps 1000
