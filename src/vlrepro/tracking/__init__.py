"""The only package that imports MLflow."""

import os

AFFECTS_RESULTS = False  # nor does any module in this package

# MLflow reads these on import. Retrying is left to the logger, which no stage waits for.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
