# The pipeline, and the MLflow UI on the same store. `make docker-repro` adds docker/gpus.yaml
# on a machine with NVIDIA GPUs.
x-project: &project
  build:
    context: .
    args: [
      BASE_IMAGE,
      ALL_PROXY, HTTP_PROXY, HTTPS_PROXY, NO_PROXY,
      all_proxy, http_proxy, https_proxy, no_proxy,
    ]
    secrets: [ca]
  # At the same path as on the host, because MLflow stores absolute paths.
  working_dir: ${PWD:-/project}
  volumes:
    - type: bind
      source: .
      target: ${PWD:-/project}

services:
  pipeline:
    <<: *project
    # Each only if it is set. A project's Makefile, in src/vlrepro/project/template, has the same.
    environment: [
      ALL_PROXY, HTTP_PROXY, HTTPS_PROXY, NO_PROXY,
      all_proxy, http_proxy, https_proxy, no_proxy,
      CUDA_VISIBLE_DEVICES, NCCL_DEBUG, NCCL_P2P_DISABLE, OMP_NUM_THREADS,
      VLREPRO_CHECK_AHEAD, VLREPRO_DEVICE, VLREPRO_PROCESSES,
      HF_ENDPOINT, HF_HUB_OFFLINE, HF_TOKEN,
      MLFLOW_EXPERIMENT_ID, MLFLOW_EXPERIMENT_NAME, MLFLOW_REGISTRY_URI, MLFLOW_TRACKING_URI,
      MLFLOW_WORKSPACE,
      MLFLOW_TRACKING_USERNAME, MLFLOW_TRACKING_PASSWORD, MLFLOW_TRACKING_TOKEN,
      MLFLOW_TRACKING_AUTH, MLFLOW_TRACKING_AWS_SIGV4, MLFLOW_TRACKING_INSECURE_TLS,
      MLFLOW_TRACKING_CLIENT_CERT_PATH, MLFLOW_TRACKING_SERVER_CERT_PATH,
      DATABRICKS_HOST, DATABRICKS_TOKEN, DATABRICKS_CLIENT_ID, DATABRICKS_CLIENT_SECRET,
      AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN, AWS_DEFAULT_REGION, AWS_REGION,
      AWS_ENDPOINT_URL, AWS_ENDPOINT_URL_S3, MLFLOW_S3_ENDPOINT_URL,
      MLFLOW_S3_EXPECTED_BUCKET_OWNER, MLFLOW_S3_IGNORE_TLS, MLFLOW_S3_UPLOAD_EXTRA_ARGS,
      AZURE_STORAGE_ACCESS_KEY, AZURE_STORAGE_CONNECTION_STRING, AZURE_CLIENT_ID,
      AZURE_CLIENT_SECRET, AZURE_TENANT_ID,
      GOOGLE_APPLICATION_CREDENTIALS, GOOGLE_CLOUD_PROJECT,
    ]
    secrets: [ca]
    shm_size: 2gb  # NCCL passes gradients through shared memory
    stop_grace_period: 10m  # time to save a large checkpoint

  mlflow:
    <<: *project
    command: [vlrepro, ui, --host, 0.0.0.0]
    ports:
      - 127.0.0.1:${PORT:-5000}:5000

secrets:
  ca:  # certificate authorities, for the build and the run. An empty file changes nothing
    file: ${VLREPRO_CA_FILE:-/dev/null}
