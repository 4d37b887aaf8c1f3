"""Backbones, heads, their layers, and the exported model."""
