"""The only package that imports MLflow. A stage imports only `relay`, which does not."""

import os

AFFECTS_RESULTS = False  # nor does any module in this package

# MLflow reads these on import. Its one retry obeys Retry-After; the logger does the rest.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")  # it may hold a password
os.environ.setdefault("MLFLOW_UV_AUTO_DETECT", "false")  # or a model gets the project's uv.lock
