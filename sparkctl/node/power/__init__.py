"""Cutting power. The daemon and the witness share the decision and the plugs' drivers, so both live here."""
