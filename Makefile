# Every target creates .venv first, or brings it up to date.
PYTHON ?= python3
comma := ,
GPU := $(shell nvidia-smi -L 2>/dev/null | grep -m 1 -o '^GPU')
# The gpu extra where there is a GPU; without one, tests still compile the CUDA kernels on Linux.
RUN_EXTRAS := $(if $(GPU),[gpu])
TEST_EXTRAS := [dev$(if $(GPU),$(comma)gpu,$(if $(filter Linux,$(shell uname -s)),$(comma)nvrtc))]
INSTALL = .venv/bin/python -m pip install --quiet --no-compile --constraint constraints.txt --editable
# pip would byte-compile on one core, and the packages' own tests too, which takes most of an installation's time.
COMPILE = .venv/bin/python -m compileall -qq -j 0 -x '/tests/' .venv/lib || true

.PHONY: demo serve test lint fuzz
demo: .venv/.run-ready
	.venv/bin/kmdr demo $(ARGS)

serve: .venv/.run-ready
	.venv/bin/kmdr serve $(ARGS)

test: .venv/.test-ready
	.venv/bin/pytest -n 2 --dist loadfile $(ARGS)

lint: .venv/.test-ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-logo

# Short and seeded. For longer: make fuzz ARGS="-seed=0 -runs=-1 -max_total_time=600". Findings go to build/fuzz.
fuzz: .venv/.fuzz-ready
	for target in scanner cells files arff; do \
		PYTHONHASHSEED=0 .venv/bin/python -m tests.fuzz.fuzz_readers $$target build/fuzz/$$target \
			-artifact_prefix=build/fuzz/ -max_len=300 -seed=1 -runs=5000 -reload=0 -verbosity=0 $(ARGS) || exit; \
	done

.venv/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv

.venv/.run-ready: pyproject.toml constraints.txt | .venv/bin/pip
	$(INSTALL) ".$(RUN_EXTRAS)"
	@$(COMPILE)
	@touch $@

.venv/.test-ready: pyproject.toml constraints.txt | .venv/bin/pip
	$(INSTALL) ".$(TEST_EXTRAS)"
	@$(COMPILE)
	@touch $@ .venv/.run-ready

.venv/.fuzz-ready: .venv/.run-ready
	$(INSTALL) ".[fuzz]"
	@touch $@
