"""The same methods in PyTorch, to be timed beside ours. It needs `pip install torch`."""
