"""What a model says of a patient, given some of their values."""
