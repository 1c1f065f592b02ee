"""Jobs described in text, as the command line and job files give them."""
