VENV ?= .venv
BIN = $(VENV)/bin
# uv uses the Python of .python-version, and downloads it if it is missing. Any python3 can install uv.
LOCAL_UV = .venv-uv/bin/uv
UV ?= $(or $(shell command -v uv),$(LOCAL_UV))

.PHONY: demo test test-unit lint soak proto

demo: $(VENV)/with-server
	$(BIN)/melwire transcribe examples/sample.wav

test: $(VENV)/with-dev
	$(BIN)/pytest --durations=15

test-unit: $(VENV)/with-dev
	$(BIN)/pytest tests/unit

lint: $(VENV)/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

soak: $(VENV)/with-dev $(VENV)/with-fuzz
	MELWIRE_SOAK=1 $(BIN)/pytest -m soak
	PYTHONPATH=tests $(BIN)/python -m fuzz -max_total_time=1800

proto: $(VENV)/with-dev
	$(BIN)/python -m grpc_tools.protoc -Iproto --python_out=client --pyi_out=client proto/melwire/v1/speech.proto

$(LOCAL_UV):
	python3 -m venv .venv-uv
	.venv-uv/bin/python -m pip install --quiet uv

$(BIN)/python: | $(filter $(LOCAL_UV),$(UV))
	$(UV) venv --quiet --seed $(VENV)

$(VENV)/with-%: pyproject.toml | $(filter $(LOCAL_UV),$(UV)) $(BIN)/python
	$(UV) pip install --quiet --python $(VENV) --compile-bytecode --editable ".[$*]"
	touch $@
