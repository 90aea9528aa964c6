"""Simulated Sparks. Imports nothing, because every stand-in process passes through here as it starts."""
