"""Speed, memory and accuracy. Run these from the top of a clone, as `python -m benchmarks.NAME`."""
