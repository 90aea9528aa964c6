"""The request that tells a chat model from a base model by its files."""

from dataclasses import dataclass

from sparkctl.wire.artifacts import ArtifactQuery
from sparkctl.wire.request import Unfenced


@dataclass(frozen=True)
class TemplateFile:
    name: str | None


@dataclass(frozen=True)
class FindChatTemplate(Unfenced[TemplateFile]):
    model: ArtifactQuery
