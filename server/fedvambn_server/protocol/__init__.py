"""The coordinator's side of the protocol, over any Flower Grid."""
