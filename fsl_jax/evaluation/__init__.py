"""Scoring on unseen classes: episodes, the classifier fitted in each, and the results."""
