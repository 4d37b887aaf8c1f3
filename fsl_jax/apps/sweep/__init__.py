"""Any configs over seeds and values, and one table of their scores."""
