"""The TCP listener: the web page, and the API behind tokens."""
