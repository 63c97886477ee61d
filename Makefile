# Each target sets up a virtual environment of its own, and installs a wheel built from the sdist into it.

PYTHON ?= python3
NUMPY ?= numpy
GROUPS ?= test ecosystem
VENV ?= .venv-test
PYTHONS ?= python3.10 python3.11 python3.12 python3.13 python3.14

# $(call install,environment,dependency groups,extras)
# Compiling and installing take a core each, so the wheel is built meanwhile, from an environment that pip leaves alone.
define install
	test -x $(1)/bin/pip || $(PYTHON) -m venv $(1)
	rm -rf $(1)/dist
	{ $(PYTHON) -m venv $(1)/builder && $(1)/builder/bin/pip install --quiet build && \
	    $(1)/builder/bin/python -m build --outdir $(1)/dist; } >$(1)/build.log 2>&1 & \
	$(1)/bin/pip install --quiet "pip>=25.1" && $(1)/bin/pip install --quiet $(addprefix --group ,build $(2)) "$(NUMPY)"; \
	status=$$?; wait $$! || { cat $(1)/build.log; exit 1; }; exit $$status
	$(1)/bin/pip install --quiet --force-reinstall --no-deps $(1)/dist/*.whl
	$(1)/bin/pip install --quiet "$$(echo $(1)/dist/*.whl)$(3)"
endef

.PHONY: bench test test-all lint

bench:
	$(call install,.venv-bench,,[bench])
	.venv-bench/bin/python -m shmring.bench $(ARGS)

test:
	$(call install,$(VENV),$(GROUPS))
	$(VENV)/bin/python -m pytest --numprocesses 3 --dist worksteal $(ARGS)

# Without torch; the first interpreter gets the oldest numpy.
test-all:
	numpy="numpy==1.26.*"; for python in $(PYTHONS); do \
	    $(MAKE) test PYTHON=$$python NUMPY=$$numpy GROUPS=test VENV=.venv-$$($$python -V | tr -dc 0-9) || exit 1; \
	    numpy=numpy; \
	done

# After `make test`, whose environment it uses.
lint: export PATH := $(abspath $(VENV))/bin:$(PATH)
lint:
	pip install --quiet --group lint
	ruff check .
	ruff format --check .
	cython-lint src
	mypy
	cd $(VENV) && python -m mypy.stubtest shmring.channels._core shmring.pool._dispatch shmring.records._framing \
	    shmring.loader.collate._collate shmring.loader.resume._inspect
	for file in csrc/*/*.c; do \
	    $(CC) -std=c11 -O2 -Wall -Wextra -Wconversion -Wshadow -Werror -Icsrc -c $$file -o /dev/null || exit 1; \
	done
	CFLAGS="-O0 -Wall -Werror" python setup.py --quiet build_ext --force -b build/lint -t build/lint
