MICROMAMBA := $(shell command -v micromamba)
# conda-forge's Python is built with optimisations, which pyenv's lacks. It runs the tests in a quarter less time.
PYTHON ?= $(if $(MICROMAMBA),.peers/python3.11/bin/python,python3)
BIN := .venv/bin
# uv installs several times as fast as pip.
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode
PINNED := --python .venv --constraint constraints.txt
JS := tools/javascript
MATRIX := 3.0.6 3.2.1 3.3.1 newest
# Its Python comes from micromamba. Without that its tests are left out, except in CI.
HAS_OLDEST := $(CI)$(MICROMAMBA)
OF_AIRFLOW := tests/airflow tests/remote/test_ssh.py tests/remote/test_ssh_config.py tests/clusters/test_kubernetes.py
# Where Airflow publishes the constraints of the version %. A path works too.
CONSTRAINTS ?= https://raw.githubusercontent.com/apache/airflow/constraints-%/constraints-3.12.txt

.PHONY: demo check test test-stores test-rest test-oldest matrix test-programs lint format bench docs schema clean

demo: .venv/.examples
	@exec $(BIN)/python -m tools.demo

# Much of a test's time goes on waiting for processes, so there are more workers than cores.
check: lint
	$(BIN)/python -m compileall -q nni_airflow operators sensors tools
	TEST_WITHOUT_SERVERS=1 $(BIN)/pytest --quiet --numprocesses 4 --dist worksteal -m "not slow" \
		--ignore tests/stores --ignore tests/clusters --ignore tests/remote $(ARGS)

# ARGS goes to pytest: make test ARGS="tests/config -x"
test: .venv/.dev .peers/nni/.installed .peers/airflow-oldest/.installed test-programs
	$(BIN)/python -m compileall -q nni_airflow operators sensors tools
ifdef ARGS
	$(BIN)/pytest $(ARGS)
else
	$(MAKE) --jobs 2 --output-sync=target test-rest test-stores $(if $(HAS_OLDEST),test-oldest)
endif

test-stores:
	tools/offline $(BIN)/pytest tests/stores

test-rest:
	$(BIN)/pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder --durations 10 --ignore tests/stores

# Only what the tests import of another Airflow is compiled.
test-oldest:
	PYTHONDONTWRITEBYTECODE= .peers/airflow-oldest/bin/pytest -m oldest $(OF_AIRFLOW)

matrix: $(MATRIX:%=matrix-%)

matrix-%: .peers/airflow-%/.installed test-programs
	PYTHONDONTWRITEBYTECODE= .peers/airflow-$*/bin/pytest --numprocesses 2 --dist loadgroup -m "oldest or matrix" $(OF_AIRFLOW) $(ARGS)

test-programs:
	tools/install-test-programs

# mypy does not follow setup.cfg's package_dir, so it checks a copy that is laid out as installed.
lint: .venv/.dev $(JS)/node_modules/.installed
	$(JS)/node_modules/.bin/eslint --config $(JS)/eslint.config.mjs nni_airflow/web/static
	$(JS)/node_modules/.bin/tsc --project $(JS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed
	cp -r nni_airflow build/typed && cp -r operators sensors build/typed/nni_airflow
	MYPYPATH=build/typed $(BIN)/mypy --explicit-package-bases build/typed/nni_airflow tools benchmarks docs/example-platform/nni_airflow_spooler.py

format: .venv/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/python -m tools.manual.examples

# The site is build/site/index.html. A broken link fails it.
docs: .venv/.dev
	$(BIN)/python -m mkdocs build

# ARGS names the benchmarks to run: make bench ARGS=throughput
bench: .venv/.dev .peers/nni/.installed .peers/ray/.installed test-programs
	$(BIN)/python -m compileall -q nni_airflow operators sensors
	$(BIN)/python -m benchmarks $(ARGS)

schema: .venv/.examples
	$(BIN)/nni-airflow schema > docs/sweep.schema.json

clean:
	rm -rf .venv .peers .demo build *.egg-info $(JS)/node_modules

.PRECIOUS: .peers/python%/bin/python
.peers/python%/bin/python:
	micromamba create --yes --quiet --prefix "$(CURDIR)/.peers/python$*" --channel conda-forge python=$* >/dev/null

.venv/.examples: setup.cfg constraints.txt | $(filter .peers/%,$(PYTHON))
	@echo "Installing Airflow and nni-airflow into .venv. This takes a minute or two, once."
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv
	$(INSTALL) $(PINNED) --editable '.[examples]'
	@touch $@

# PyTorch comes through pip, whose settings may point to a small CPU build. Only what it imports is compiled.
.venv/.dev: .venv/.examples
	$(INSTALL) $(PINNED) --editable '.[dev]'
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile --constraint constraints.txt torch
	$(INSTALL) $(PINNED) lightning
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -c 'import torch._dynamo'
	@touch $@

.PRECIOUS: .peers/airflow-%/.installed
.peers/airflow-%/.installed: setup.cfg | .venv/.examples .peers/python3.12/bin/python
	tools/install-airflow $* 3.12 $(subst %,$*,$(CONSTRAINTS))

.peers/airflow-oldest/.installed: setup.cfg tools/oldest-constraints.txt | .venv/.dev $(if $(HAS_OLDEST),.peers/python3.12/bin/python)
	$(if $(HAS_OLDEST),tools/install-airflow oldest 3.12 tools/oldest-constraints.txt)

.peers/airflow-newest/.installed: setup.cfg | .venv/.examples .peers/python3.13/bin/python
	tools/install-airflow newest 3.13 /dev/null

$(JS)/node_modules/.installed: $(JS)/package.json
	npm install --silent --no-package-lock --prefix $(JS)
	@touch $@

# The real NNI, as a peer for tests and benchmarks. Its Metis tuner needs the old SciPy, and DNGO needs pybnn.
.peers/nni/.installed: | .venv/.examples
	$(PYTHON) -m venv --clear --without-pip .peers/nni
	$(INSTALL) --python .peers/nni nni==3.0 'setuptools<80' 'scipy<1.11'
	$(INSTALL) --python .peers/nni --no-deps pybnn==0.0.5 emcee==3.1.6
	@touch $@

# Ray Tune and Optuna, as peers for benchmarks. Their trials get the scikit-learn that NNI's have.
.peers/ray/.installed: .peers/nni/.installed
	$(PYTHON) -m venv --clear --without-pip .peers/ray
	$(INSTALL) --python .peers/ray 'ray[tune]==2.61.0' $$(grep -i '^optuna=' constraints.txt) $$($(BIN)/uv pip freeze -q --python .peers/nni | grep -E '^scikit-learn=')
	@touch $@
