"""A cap on the compilers that an engine starts once its weights are in."""

from sparkctl.engines.base import RankSetting
from sparkctl.engines.flags import Variable

CAPS = {"MAX_JOBS": 2, "FLASHINFER_NVCC_THREADS": 1}
# Many images keep the 8 or 16 that they were built with, which is no cap beside a loaded model.
MAX_FROM_AN_IMAGE = 4


def compiler_env(member: RankSetting) -> list[Variable]:
    env = []
    for name, cap in CAPS.items():
        own = member.image_env.get(name, "")
        if not (own.isdecimal() and 0 < int(own) <= MAX_FROM_AN_IMAGE):
            why = "each kernel compiler takes 3 to 8 GiB beside the weights"
            env.append(Variable(name, str(cap), why + f", so the image's {own} is too many" * bool(own)))
    return env
