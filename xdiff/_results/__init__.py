"""Labels back on: estimates, summary, bounds, files and plots."""
