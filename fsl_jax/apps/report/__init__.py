"""`report` writes one HTML page about some runs."""
