"""Reads documents from a JSON Lines file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

# PostgreSQL's text cannot hold NUL.
Text = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]


class Document(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    tenant: Text
    id: Text
    body: Text
    collection: Text = "default"


class CorpusError(Exception):
    pass


def read_corpus(path: Path) -> Iterator[Document]:
    with path.open("rb") as lines:
        for number, line in enumerate(lines, start=1):
            try:
                if line.strip():
                    yield Document.model_validate_json(line)
            except ValidationError as error:
                fault = error.errors()[0]
                place = ": ".join([f"{path}:{number}", *map(str, fault["loc"])])
                raise CorpusError(f"{place}: {fault['msg']}") from None
