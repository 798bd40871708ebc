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

# The container gets those that are set, by name, so that no value is on a command line.
PROXIES := ALL_PROXY HTTP_PROXY HTTPS_PROXY NO_PROXY all_proxy http_proxy https_proxy no_proxy
FORWARDED := $(PROXIES) \
	CUDA_VISIBLE_DEVICES NCCL_DEBUG NCCL_P2P_DISABLE OMP_NUM_THREADS \
	VLREPRO_CHECK_AHEAD VLREPRO_DEVICE VLREPRO_PROCESSES \
	HF_ENDPOINT HF_HUB_OFFLINE HF_TOKEN \
	MLFLOW_EXPERIMENT_ID MLFLOW_EXPERIMENT_NAME MLFLOW_REGISTRY_URI MLFLOW_TRACKING_URI \
	MLFLOW_WORKSPACE \
	MLFLOW_TRACKING_USERNAME MLFLOW_TRACKING_PASSWORD MLFLOW_TRACKING_TOKEN \
	MLFLOW_TRACKING_AUTH MLFLOW_TRACKING_AWS_SIGV4 MLFLOW_TRACKING_INSECURE_TLS \
	MLFLOW_TRACKING_CLIENT_CERT_PATH MLFLOW_TRACKING_SERVER_CERT_PATH \
	DATABRICKS_HOST DATABRICKS_TOKEN DATABRICKS_CLIENT_ID DATABRICKS_CLIENT_SECRET \
	AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN AWS_DEFAULT_REGION AWS_REGION \
	AWS_ENDPOINT_URL AWS_ENDPOINT_URL_S3 MLFLOW_S3_ENDPOINT_URL \
	MLFLOW_S3_EXPECTED_BUCKET_OWNER MLFLOW_S3_IGNORE_TLS MLFLOW_S3_UPLOAD_EXTRA_ARGS \
	AZURE_STORAGE_ACCESS_KEY AZURE_STORAGE_CONNECTION_STRING AZURE_CLIENT_ID \
	AZURE_CLIENT_SECRET AZURE_TENANT_ID \
	GOOGLE_APPLICATION_CREDENTIALS GOOGLE_CLOUD_PROJECT
if_set = $(addprefix $(1)=,$(filter $(2),$(.VARIABLES)))
# Certificate authorities, for the build and the run.
CA = $(if $(filter /%,$(firstword $(VLREPRO_CA_FILE))),,$(CURDIR)/)$(VLREPRO_CA_FILE)
COMMA := ,

# At the same path as on the host, because MLflow stores absolute paths.
GPUS ?= $(shell nvidia-smi --list-gpus >/dev/null 2>&1 && echo yes)
docker-repro:
	docker build $(call if_set,--build-arg,BASE_IMAGE $(PROXIES)) \
		$(if $(VLREPRO_CA_FILE),--secret "id=ca$(COMMA)src=$(CA)") --tag $(IMAGE) .
	docker run --rm $(if $(filter yes,$(GPUS)),--gpus all) --shm-size 2g --stop-timeout 600 \
		$(call if_set,--env,$(FORWARDED)) \
		$(if $(VLREPRO_CA_FILE),--volume "$(CA):/run/secrets/ca:ro") \
		--volume "$(CURDIR):$(CURDIR)" --workdir "$(CURDIR)" $(DOCKER_OPTIONS) $(IMAGE)

$(INSTALLED): requirements.txt
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15) and \
		"The pinned packages need Python 3.11 to 3.14. Name one: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --requirement requirements.txt
	PYTHONPATH=src $(BIN)/python -m vlrepro.project.launcher
	@touch $@
