"""What to distrust in a fit: its residuals, and components that may not be the sample's."""
