"""From a few labelled photos to named predictions: the estimator, `classify` and `embed`."""
