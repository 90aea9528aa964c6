"""Stand-ins for a Spark's hardware, tools and engines, shared by the simulator and the lab.

Standard library only, and quick to import: each call of a tool is a fresh `python -S`.
Start reading at `hardware.py`.
"""
