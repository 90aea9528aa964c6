"""The screen of `top`."""
