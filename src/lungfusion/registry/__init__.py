"""Register packages in MLflow, and decide which one is the champion."""
