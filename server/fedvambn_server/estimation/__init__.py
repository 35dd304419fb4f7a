"""From noisy sums to a model. Nothing here knows how the sums travel."""
