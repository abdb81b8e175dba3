PYTHON ?= python3
# Without bytecode, each process of the tests would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE
PIP = .venv/bin/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
POSTGRES = '/usr/lib/postgresql/*/bin/initdb:postgresql'

.PHONY: run test test-packages test-real test-programs test-cluster real-packages lint bench

run: .venv/.run
	@.venv/bin/steerbot $(ARGS)

test: .venv/.dev test-packages
	.venv/bin/pytest --numprocesses=4 --dist=worksteal --quiet $(ARGS)

test-packages:
	@.ci/system-packages bwrap:bubblewrap podman:podman runc:runc curl:curl rg:ripgrep redis-server:redis-server /usr/bin/python3:python3 newuidmap:uidmap slirp4netns:slirp4netns /usr/sbin/ip:iproute2 openssl:openssl $(POSTGRES)
	@.ci/apparmor

test-real: test-programs test-cluster

test-programs: .venv/.dev real-packages
	.venv/bin/pytest --quiet tests/real -m 'not cluster' $(ARGS)

test-cluster: .venv/.dev real-packages
	.venv/bin/python -m tests.real.cluster run .venv/bin/pytest --quiet tests/real -m cluster $(ARGS)

real-packages:
	@.ci/system-packages bwrap:bubblewrap npm:npm gcc:gcc git-lfs:git-lfs chromium:chromium prometheus-alertmanager:prometheus-alertmanager $(POSTGRES)
	@.ci/apparmor

lint: .venv/.dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: .venv/.dev
	@.ci/system-packages $(POSTGRES)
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
