"""The options with which a model writes its own answers, and with which they are graded."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field

from attnlake.ingest.study.option import Count, Option, Options, Text, listed, parse_texts
from attnlake.store.definitions.records import Decoding
from attnlake.store.definitions.settings import Grade


def _stop_texts(value: Any) -> tuple[str, ...]:
    texts = () if value in ([], ()) else parse_texts(value)
    if "" in texts:
        raise ValueError("An empty text would stop every answer at once")
    return texts


class AnswerOptions(Options):
    heading = "The model's own answers"

    generate: Annotated[
        Count | None, Option("Have the model write up to N tokens after each prompt.", metavar="N")
    ] = None
    stop: Annotated[
        str | Sequence[str] | None,
        Option(
            "End an answer at this text.",
            metavar="TEXT",
            parse=_stop_texts,
            is_exact_text=True,
            needs=("generate",),
            repeats="as a list",
        ),
    ] = None
    temperature: Annotated[
        Annotated[float, Field(ge=0, allow_inf_nan=False)] | None,
        Option(
            "Sample each token at this temperature.", otherwise="the likeliest token", needs=("generate",)
        ),
    ] = None
    seed: Annotated[
        int, Field(strict=True, ge=0, lt=2**32), Option("The seed of the sampling.", needs=("temperature",))
    ] = 0
    answer: Annotated[
        Text | None,
        Option("The field that holds the right answer, or a list of right answers.", metavar="FIELD"),
    ] = None
    grade: Annotated[
        Grade | None,
        Option("How an answer is compared with the right one.", otherwise="contains, or the family's rule"),
    ] = None

    @property
    def decoding(self) -> Decoding | None:
        if self.generate is None:
            return None
        return Decoding(
            max_tokens=self.generate,
            stop=tuple(sorted(set(listed(self.stop or ())))),
            temperature=self.temperature or 0.0,
            seed=self.seed if self.temperature else 0,
        )
