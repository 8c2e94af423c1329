"""Console, report, export and alerts."""
