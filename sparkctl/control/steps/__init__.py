"""The steps of a switch and of a launch, which operations and supervision share."""
