"""One thing that doctor found."""

from dataclasses import dataclass
from typing import Literal

# absent: the node lacks the thing, which is no fault.
Status = Literal["ok", "absent", "warning", "failure"]


@dataclass(frozen=True)
class Result:
    status: Status
    summary: str
    remedy: str = ""
