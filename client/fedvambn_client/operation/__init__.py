"""A site between hospitals: its folder, its operator's decisions, and the node that dials out."""
