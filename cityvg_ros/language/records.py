"""The shape that a model's reply must have to become a query tree."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from cityvg_ros.errors import InputError, ModelError, first_problem
from cityvg_ros.language.tree import Query, Relation, check_tree
from cityvg_ros.language.words import lexicon


def relation_types() -> list[str]:
    return list(lexicon()["relations"] | lexicon()["sides"] | lexicon()["viewpoints"])


def _known(name: str) -> str:
    if name not in relation_types():
        raise ValueError(f"{name[:40]!r} is no relation type")
    return name


def _for_strict_mode(schema: dict[str, Any]) -> None:
    """Structured output wants every field required, and no defaults."""
    schema["required"] = list(schema["properties"])
    for field in schema["properties"].values():
        field.pop("default", None)
    if "type" in schema["properties"]:
        schema["properties"]["type"]["enum"] = relation_types()


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, json_schema_extra=_for_strict_mode)


class _Link(_Record):
    type: Annotated[str, AfterValidator(_known)]
    anchors: list[_Thing] = []
    negated: bool = False
    min_distance: float | None = Field(default=None, ge=0)
    max_distance: float | None = Field(default=None, ge=0)

    @model_validator(mode="after")
    def _is_whole(self) -> _Link:
        if self.type == "middle" and len(self.anchors) == 2:  # "in the middle of the bed and the desk"
            self.type = "between"
        may_stand_alone = self.type in (*lexicon()["sides"], "closest", "farthest")
        takes_one = self.type in lexicon()["relations"] or self.type in lexicon()["viewpoints"]
        if not self.anchors and not may_stand_alone:
            raise ValueError(f"{self.type!r} needs an anchor")
        if len(self.anchors) > takes_one + (self.type == "between"):
            raise ValueError(f"{self.type!r} has too many anchors")
        distances = [metres for metres in (self.min_distance, self.max_distance) if metres is not None]
        if self.type == "distance" and not distances:
            raise ValueError("'distance' needs min_distance or max_distance")
        if distances != sorted(distances):
            raise ValueError("min_distance exceeds max_distance")
        return self

    def relation(self) -> Relation:
        return Relation(anchors=[anchor.query() for anchor in self.anchors], **self.model_dump(exclude={"anchors"}))


class _Thing(_Record):
    target: str
    attributes: list[str] = []
    relations: list[_Link] = []
    plural: bool = False
    count: int = Field(default=0, ge=0)
    rank: int = Field(default=1, ge=1)
    ranks_alike: bool = False
    named: bool = False

    def query(self) -> Query:
        return Query(relations=[link.relation() for link in self.relations], **self.model_dump(exclude={"relations"}))


class _Reply(_Record):
    query: _Thing | None


def reply_schema() -> dict[str, Any]:
    return _Reply.model_json_schema()


def query_of(reply: object) -> Query:
    """The tree in `{"query": ...}`. A null query is the model's way to say that the text names no object."""
    try:
        thing = _Reply.model_validate(reply).query
        if thing:
            check_tree(query := thing.query())
            return query
    except ValidationError as error:
        raise ModelError(first_problem(error)[-200:]) from error
    except InputError as error:
        raise ModelError(str(error)) from error
    raise InputError("the query names no object")
