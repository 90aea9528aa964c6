"""Turns the recipes of sparkrun and of eugr/spark-vllm-docker into profiles. Nothing in a recipe is run."""

from sparkctl import _moved  # noqa: F401
