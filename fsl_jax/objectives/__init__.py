"""The papers' equations, and the memory bank."""
