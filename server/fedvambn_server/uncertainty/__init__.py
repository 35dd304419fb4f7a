"""How sure a model is, from the noisy readings that it keeps. Nothing here asks a site."""
