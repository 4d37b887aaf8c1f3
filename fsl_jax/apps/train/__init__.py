"""`train`: from a config to a trained, exported and scored model."""
