"""Pages and plots as HTML and SVG, with no script and nothing fetched from elsewhere."""
