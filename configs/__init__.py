"""A file per method. `_common.py` has the settings that they share, and the options."""
