"""Readings for `top`, the Prometheus metrics, and notifications."""
