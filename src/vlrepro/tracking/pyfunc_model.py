"""What MLflow runs when it loads a logged model. It is stored as source, not as a pickle."""

import base64
import io
import logging
import math
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel
from PIL import Image

import vlrepro
from vlrepro.io.serving import allowed_folder, serving

MOST_ROWS = 10_000


def _for_json(value: Any) -> Any:
    """Images become base64 PNGs, which survive being served over HTTP."""
    if not isinstance(value, Image.Image):
        return value
    buffer = io.BytesIO()
    value.save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def _column(results: list[dict[str, Any]], name: str, index: pd.Index) -> pd.Series:
    """A gap stays None. pandas would make it NaN, which is not JSON."""
    cells = [_for_json(result.get(name)) for result in results]
    return pd.Series(cells, index, object if any(cell is None for cell in cells) else None)


def _is_given(value: Any) -> bool:
    """pandas fills in the cells that a row left out."""
    return not (value is None or (isinstance(value, float) and math.isnan(value)))


class Refusal(MlflowException, vlrepro.UserError):
    """MLflow's server answers any other exception with its traceback."""


class LoggedModel(PythonModel):
    def load_context(self, context: Any) -> None:
        allowed_folder()
        self.predictor = vlrepro.load(context.artifacts["model"], trust_code=True)

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        try:
            return self._answers(model_input)
        except vlrepro.UserError as error:
            message = str(error).replace(context.artifacts["model"], "models")
            raise Refusal.invalid_parameter_value(message) from None
        except Exception as error:
            logging.getLogger(__name__).exception("The model failed.")
            raise MlflowException("The model failed. Its log says why.") from error

    def _answers(self, table: pd.DataFrame) -> pd.DataFrame:
        if len(table) > MOST_ROWS:
            raise vlrepro.UserError(
                f"The request has {len(table):,} rows. Send at most {MOST_ROWS:,} at a time."
            )
        records = table.to_dict("records")
        rows = [{key: value for key, value in row.items() if _is_given(value)} for row in records]
        with serving():
            results = self.predictor.predict(rows)
        names = dict.fromkeys(name for result in results for name in result)
        return pd.DataFrame({name: _column(results, name, table.index) for name in names})


set_model(LoggedModel())
