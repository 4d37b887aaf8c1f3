"""A file per command, with `add_arguments` and `run`. Nothing else knows about flags."""
