"""The command: settings in, run folder and MLflow run out."""
