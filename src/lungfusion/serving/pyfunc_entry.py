"""The file that MLflow runs to get the model, so that nothing is pickled."""

from mlflow.models import set_model

from lungfusion.serving import NoduleFinder

set_model(NoduleFinder())
