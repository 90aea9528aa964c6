"""Whether the weights are on the nodes, whole, and the same on all of them."""

from collections.abc import Iterator

from sparkctl.checks.survey import Result, Survey
from sparkctl.plan.needs import model_for, needs_of

REMEDIES = {
    "model": "copy it there, or correct `model`",
    "hub-model": "download it there with `hf download`, or set HF_HOME in `env`",
}


def check_model(survey: Survey) -> Iterator[Result]:
    first: dict[str, tuple[str, str | None]] = {}
    for placed, rank, node, facts in survey.ranks(survey.starting):
        needs = needs_of(placed, rank, facts.login, pinned=survey.pinned)
        if needs.model is None:
            continue
        model = model_for(placed, needs, facts)
        if model.error:
            yield Result(node, "fail", f"{needs.model.name} {model.error}", REMEDIES[needs.model.kind])
            continue
        other, theirs = first.setdefault(placed.name, (node, model.content))
        if survey.pinned and (pin := placed.pins.get(node)) and pin.model not in (None, model.content):
            yield Result(node, "warn", f"{needs.model.name} has other files or sizes than this release had")
        elif theirs != model.content and placed.is_group:
            from_hub = needs.model.kind == "hub-model"
            how = "is another revision than" if from_hub else "has other files or sizes than"
            yield Result(
                node, "fail" if from_hub else "warn", f"{needs.model.name} {how} on {other}", "copy it again"
            )
        else:
            yield Result(node, "ok", f"{needs.model.name}, {len(model.files)} file(s)")
