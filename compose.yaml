# The pipeline, and the MLflow UI on the same store. `make docker-repro` adds docker/gpus.yaml
# on a machine with NVIDIA GPUs.
x-project: &project
  build:
    context: .
    args: [BASE_IMAGE]
  # At the same path as on the host, because MLflow stores absolute paths.
  working_dir: ${PWD:-/project}
  volumes:
    - type: bind
      source: .
      target: ${PWD:-/project}

services:
  pipeline:
    <<: *project
    environment:
      - CUDA_VISIBLE_DEVICES
      - HF_ENDPOINT
      - HF_TOKEN
      - MLFLOW_EXPERIMENT_NAME
      - MLFLOW_TRACKING_URI
      - OMP_NUM_THREADS
      - VLREPRO_DEVICE
      - VLREPRO_PROCESSES
    shm_size: 2gb  # NCCL passes gradients through shared memory
    stop_grace_period: 10m  # time to save a large checkpoint

  mlflow:
    <<: *project
    command: [vlrepro, ui, --host, 0.0.0.0]
    ports:
      - 127.0.0.1:${PORT:-5000}:5000
