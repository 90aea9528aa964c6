"""The campaign in virtual time: four Sparks in memory, every layer, and seeds that replay exactly."""
