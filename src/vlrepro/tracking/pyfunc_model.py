"""What MLflow runs when it loads a logged model. It is stored as source, not as a pickle."""

import base64
import io
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel
from PIL import Image

import vlrepro


def _for_json(value: Any) -> Any:
    """Images become base64 PNGs, which survive being served over HTTP."""
    if not isinstance(value, Image.Image):
        return value
    buffer = io.BytesIO()
    value.save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


class LoggedModel(PythonModel):
    def load_context(self, context: Any) -> None:
        self.predictor = vlrepro.load(context.artifacts["model"], trust_code=True)

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        results = self.predictor.predict(model_input.to_dict("records"))
        return pd.DataFrame(results, index=model_input.index).map(_for_json)


set_model(LoggedModel())
