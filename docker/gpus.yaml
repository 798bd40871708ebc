# Apart from compose.yaml, because this fails on a machine without an NVIDIA GPU.
services:
  pipeline:
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
