PYTHON ?= python3
VENV ?= .venv
IMAGE ?= vlrepro-project

export PATH := $(if $(filter /%,$(VENV)),,$(CURDIR)/)$(VENV)/bin:$(PATH)
export DVC_NO_ANALYTICS := 1

BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: repro pull install ui pipelines docker-repro

repro: $(INSTALLED)
	@PYTHONPATH=src $(BIN)/python -m vlrepro.cli.check
	$(BIN)/python -m dvc repro

pull: $(INSTALLED)
	$(BIN)/python -m dvc pull

install: $(INSTALLED)

ui: $(INSTALLED)
	$(BIN)/vlrepro ui $(if $(PORT),--port $(PORT))

# After a change to the stages in a family.py. Any environment with the pinned packages serves.
pipelines:
	PYTHONPATH=src python -m vlrepro.cli.pipelines

# At the same path as on the host, because MLflow stores absolute paths.
GPUS ?= $(shell nvidia-smi --list-gpus >/dev/null 2>&1 && echo yes)
docker-repro:
	docker build --tag $(IMAGE) .
	docker run --rm $(if $(filter yes,$(GPUS)),--gpus all) --shm-size 2g --stop-timeout 600 \
		--volume "$(CURDIR):$(CURDIR)" --workdir "$(CURDIR)" $(DOCKER_OPTIONS) $(IMAGE)

$(INSTALLED): requirements.txt
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15) and \
		"The pinned packages need Python 3.11 to 3.14. Name one: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --requirement requirements.txt
	PYTHONPATH=src $(BIN)/python -m vlrepro.project.launcher
	@touch $@
