"""The papers' equations, the memory bank, and teachers."""
