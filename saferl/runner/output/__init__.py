"""What a run leaves: its record, its folder, its report, its MLflow run and its closing table."""
