"""One self-contained HTML file for a run. It has no scripts and makes no requests."""
