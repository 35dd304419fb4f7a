"""The HI-VAE. Only `module` imports torch, which is slow to load."""
