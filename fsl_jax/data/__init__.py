"""From the files that users have to batches: sources, class splits, the store, the loader."""
