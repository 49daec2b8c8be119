"""Settings for what labelled incidents do to new ones."""

from typing import Annotated, Literal

from pydantic import Field

from mahalo.config.section import Section


class LabelSettings(Section):
    """How incidents are compared with those that `mahalo label` has named."""

    min_similarity: Annotated[float, Field(gt=0, le=1)] = 0.7
    """How alike, from 0 to 1, a labelled incident must be to be named."""
    normal: Literal["lower", "silence"] = "lower"
    """What happens to a close match of an incident labelled normal: its severity becomes `info`, or it is not sent."""
