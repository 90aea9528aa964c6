"""A service that the owner keeps. It has no ranks: it is watched, counted, and displaced only with consent."""

from sparkctl.engines.base import Engine


class External(Engine):
    name = "external"
    forms_group = False
    serves_model = False
