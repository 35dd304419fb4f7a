"""The coordinator between hospitals: its folder, its servers, and a run that can resume."""
