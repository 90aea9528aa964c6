"""What the numbers of the GPU driver's errors mean."""

FIRMWARE_XIDS = {
    119: "the GPU's firmware hung",
    120: "the GPU's firmware crashed",
    154: "the GPU asks for a reset",
}
# Serious on other GPUs, and never seen on a GB10, so they refuse nothing.
HARDWARE_XIDS = {48: "a memory error", 62: "the GPU's controller halted", 79: "the GPU fell off the bus"}
# These follow another fault, or a kill.
HARMLESS_XIDS = (43, 45)


def serious_xid(number: int | None) -> str | None:
    """Say what an Xid means, if it is a fault of the GPU itself and not of one program."""
    return FIRMWARE_XIDS.get(number or 0) or HARDWARE_XIDS.get(number or 0)
