"""A seeded campaign of commands and faults, judged by the simulated Sparks' own records."""
