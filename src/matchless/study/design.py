"""The options that choose a study's design, checked against each other."""

from dataclasses import dataclass
from typing import Literal, get_args

from matchless.runtime.checks import real_number, whole_number
from matchless.runtime.errors import InputError, Option

Method = Literal["pairs", "full", "risk_set"]
Distance = Literal["propensity", "mahalanobis", "robust_mahalanobis"]
Estimand = Literal["ATT", "ATC", "ATE"]


def _refuse(option: Option, other: Option, cause: str) -> InputError:
    return InputError("{a} " + cause + ".", a=option, b=other)


@dataclass(frozen=True)
class Design:
    """What kind of matched sets are sought. ``match_study`` explains each option."""

    method: Method
    distance: Distance
    estimand: Estimand
    ratio: float
    min_controls: int | None
    max_controls: int | None
    max_treated: int | None
    replace: bool
    caliper: float | None
    fine_balance: str | None
    time: str | None
    entry: str | None
    seed: int

    def __post_init__(self) -> None:
        for name, kind in (("method", Method), ("distance", Distance), ("estimand", Estimand)):
            if getattr(self, name) not in get_args(kind):
                raise InputError(
                    "{option} must be one of {known}, but is {value!r}.",
                    option=Option(name),
                    known=", ".join(get_args(kind)),
                    value=getattr(self, name),
                )
        whole_number(self.seed, "seed")
        if self.caliper is not None:
            real_number(self.caliper, "caliper", least=0)
        real_number(self.ratio, "ratio", least=1)
        for name in ("min_controls", "max_controls", "max_treated"):
            if getattr(self, name) is not None:
                whole_number(getattr(self, name), name, least=1)
        if self.fewest > (self.max_controls or self.fewest):
            raise _refuse(Option("min_controls"), Option("max_controls"), "is above {b}")
        self._check_dates()
        if self.method == "full":
            self._check_full()
        else:
            self._check_pairs()

    @property
    def fewest(self) -> int:
        """The fewest partners that a set should have, where its size may vary."""
        return self.min_controls or 1

    @property
    def uses_score(self) -> bool:
        """Whether the score has a say in who is matched."""
        return self.distance == "propensity" or self.caliper is not None

    @property
    def is_flipped(self) -> bool:
        """Whether partners are sought for the controls, and not for the treated."""
        return self.estimand == "ATC" and self.method != "full"

    def _check_dates(self) -> None:
        risk_set = Option("method", "risk_set")
        if self.method != "risk_set":
            for name in ("time", "entry"):
                if getattr(self, name) is not None:
                    raise _refuse(Option(name), risk_set, "has a meaning only with {b}")
        elif self.time is None:
            cause = "needs {b}: the column with each case's date, and each other person's last one"
            raise _refuse(risk_set, Option("time"), cause)
        elif self.estimand != "ATT":
            cause = "cannot be had from {b}, which finds controls for the cases"
            raise _refuse(Option("estimand", self.estimand), risk_set, cause)

    def _check_full(self) -> None:
        given = {"ratio": self.ratio != 1, "replace": self.replace}
        for name, is_set in (given | {"fine_balance": self.fine_balance is not None}).items():
            if is_set:
                cause = "has no meaning with {b}, which puts everyone in one set"
                raise _refuse(Option(name), Option("method", "full"), cause)
        if self.fewest > 1 and (self.max_treated or 1) > 1:
            cause = "above 1 lets a set have only one control, but {b} asks for more"
            raise _refuse(Option("max_treated"), Option("min_controls"), cause)

    def _check_pairs(self) -> None:
        full, ratio, most = Option("method", "full"), Option("ratio"), Option("max_controls")
        if self.estimand == "ATE":
            raise _refuse(Option("estimand", "ATE"), full, "needs {b}, which keeps everyone")
        if self.max_treated is not None:
            raise _refuse(Option("max_treated"), full, "has a meaning only with {b}")
        chosen = {
            "max_controls": self.max_controls is not None,
            "replace": self.replace,
            "fine_balance": self.fine_balance is not None,
        }
        if len(names := [name for name, is_set in chosen.items() if is_set]) > 1:
            raise _refuse(Option(names[0]), Option(names[1]), "cannot be combined with {b}")
        if self.max_controls is None:
            if self.min_controls is not None:
                raise _refuse(Option("min_controls"), most, "needs {b} as well")
            if self.ratio % 1:
                raise _refuse(ratio, most, "must be a whole number, unless {b} lets it vary")
        elif not self.fewest < self.ratio < self.max_controls:
            cause = (
                "is the mean number of controls in a set when {b} is given, so it must lie above "
                f"{self.fewest} and below {self.max_controls}, but is {self.ratio:g}"
            )
            raise _refuse(ratio, most, cause)
