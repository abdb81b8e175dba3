PYTHON ?= python3
# Without bytecode, each process of the tests would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE
PIP = .venv/bin/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: run test test-packages test-real lint bench

run: .venv/.run
	@.venv/bin/steerbot $(ARGS)

test: .venv/.dev test-packages
	.venv/bin/pytest --numprocesses=4 --dist=worksteal --quiet $(ARGS)

test-packages:
	@.ci/system-packages bwrap:bubblewrap podman:podman runc:runc curl:curl rg:ripgrep redis-server:redis-server /usr/bin/python3:python3 newuidmap:uidmap slirp4netns:slirp4netns /usr/sbin/ip:iproute2 openssl:openssl
	@.ci/apparmor

test-real: .venv/.dev
	@.ci/system-packages bwrap:bubblewrap npm:npm gcc:gcc git-lfs:git-lfs chromium:chromium prometheus-alertmanager:prometheus-alertmanager
	@.ci/apparmor
	.venv/bin/pytest --quiet tests/real $(ARGS)

lint: .venv/.dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: .venv/.dev
	.venv/bin/python -m benchmarks $(ARGS)

.venv/bin/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "steerbot needs Python 3.11 or newer. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/.run: pyproject.toml constraints.txt | .venv/bin/python
	@echo "Installing steerbot into .venv. This takes about a minute, once."
	@$(PIP) --editable '.[acp]'
	@.ci/system-packages bwrap:bubblewrap && .ci/apparmor || echo "Until there is a sandbox, every shell command will ask for approval."
	@.ci/system-packages slirp4netns:slirp4netns /usr/sbin/ip:iproute2 || echo "Until then, approved commands can use only HTTP."
	@.ci/system-packages rg:ripgrep || echo "Until ripgrep is installed, searches of large projects will be slow."
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | .venv/bin/python
	@echo "Installing steerbot and its test tools into .venv."
	@$(PIP) uv && .ci/uv-install --editable '.[acp,dev]' || $(PIP) --editable '.[acp,dev]'
	@touch $@
