"""Where an engine that pulls its own models finds them on a node."""

import posixpath

from sparkctl.plan.release import PlacedWorkload
from sparkctl.wire.artifacts import Artifact, ArtifactQuery
from sparkctl.wire.facts import Facts, Login

# Ollama makes this folder at every start, and puts something in it for each model.
INDEX = "manifests"


def model_stores(placed: PlacedWorkload, login: Login) -> tuple[ArtifactQuery, ...]:
    """The login's own store, and the one of the makers' installer. A container sees neither."""
    own, system = placed.engine.own_models, placed.engine.system_models
    if not (own and system) or placed.settings.build.image:
        return ()
    return tuple(
        ArtifactQuery("filled-folder", posixpath.join(login.home, folder, INDEX)) for folder in (own, system)
    )


def installed_models(placed: PlacedWorkload, facts: Facts) -> str | None:
    """The installer's store, if the login can read models in it and has none of its own."""
    stores = [facts.artifacts.get(need.key, Artifact()) for need in model_stores(placed, facts.login)]
    return placed.engine.system_models if [bool(one.location) for one in stores] == [False, True] else None
