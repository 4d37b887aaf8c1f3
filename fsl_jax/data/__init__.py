"""Turns the files that users have into batches.

A reader in `formats` gives `SourceData`, `StoreWriter` sorts that into a `Store` on disk, and the
loader draws batches from one of the store's `Split`s.
"""
