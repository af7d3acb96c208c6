"""The dashboard and the report. Both are made from a run's folder alone."""
