# Ray has no build for a later Python yet.
PYTHON ?= python$(shell cat .python-version)
export PATH := $(CURDIR)/.venv/bin:$(PATH)
export MLFLOW_DISABLE_TELEMETRY := true
READY := .venv/.ready
OHIF := .venv/ohif/package
# One thread for each of the two test processes.
PYTEST := OMP_NUM_THREADS=1 .venv/bin/pytest -n 2 --dist loadfile

.PHONY: install repro bundles gpu-check lint ohif test test-all test-versions

install: $(READY)

$(READY): pyproject.toml constraints.txt
	test -d .venv || $(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --constraint constraints.txt --editable '.[dev,idc,ray]'
	touch $@

repro: $(READY)
	.venv/bin/dvc repro
	.venv/bin/lungfusion register

# A bundle must stand alone, so each holds a copy of what they share.
bundles:
	for bundle in bundles/*; do cp -R LICENSE configs/bundle/all/. $$bundle; done
	for name in msh_cnn mfmpf; do cp -R configs/bundle/classifiers/. bundles/$$name; done

# It installs nothing, so that it runs in the environment that has the GPU's build of PyTorch.
gpu-check:
	PYTHONPATH=$(CURDIR)/src:$$PYTHONPATH python3 scripts/benchmark/gpu_check.py $(SCANS)

lint: $(READY)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

test: lint
	$(PYTEST) -m 'not slow'

# The viewer that the slow tests open results in. docs/serve.md lists their other peers.
ohif: $(OHIF)

$(OHIF): | $(READY)
	@command -v npm > /dev/null || { echo "OHIF comes from npm; install Node.js 26" >&2; exit 1; }
	mkdir -p $(@D)
	cd $(@D) && tar -xzf "$$(npm pack --silent @ohif/app@3.14.1)" && rm *.tgz

test-all: lint ohif
	$(PYTEST)

test-versions: $(READY)
	.venv/bin/python scripts/check_versions.py lowest newest
