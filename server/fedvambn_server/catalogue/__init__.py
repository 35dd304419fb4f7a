"""Published models as plain static files, which any web server can host."""
