"""A model as one page, from its released figures alone."""
