"""Answer requests with a detector: MLflow's pyfunc model, and the HTTP server."""
