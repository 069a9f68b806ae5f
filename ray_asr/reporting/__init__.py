"""report.html: a run's error rates, warnings, curves and time breakdown."""
