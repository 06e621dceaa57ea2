"""What ``link`` returns."""

from dataclasses import dataclass

import numpy as np

from matchless.frames import Frame, Note, Table, pairs_frame


@dataclass(frozen=True, eq=False, repr=False)
class Links:
    """One-to-one links, sorted by the left record.

    Attributes:
        rows: The position of each link's left record.
        cols: The position of each link's right record.
        scores: Each link's match weight in bits: the base-2 logarithm of how much likelier such
            agreement is for a true link than for two unrelated records.
        probabilities: An estimate of the chance that each link is true, given its rivals. Review
            the lowest first.
        threshold: The price of a link. No link scores less, unless it was known.
        unmatched_rows: The left records without a link.
        unmatched_cols: The right records without a link.
        rejected_scores: For each left record, the best score among its pairs that were not
            linked, or ``-inf`` if it has none.
        chance_scores: What a left record without a counterpart may score by chance. These are the
            best scores of up to 10,000 right records with others of their own register.
        columns: The left register's names of the columns that were compared.
        notes: What the user should know about the input, in sentences.
        left: The left register.
        right: The right register.
    """

    rows: np.ndarray
    cols: np.ndarray
    scores: np.ndarray
    probabilities: np.ndarray
    threshold: float
    unmatched_rows: np.ndarray
    unmatched_cols: np.ndarray
    rejected_scores: np.ndarray
    chance_scores: np.ndarray
    columns: list[str]
    notes: list[Note]
    left: Table
    right: Table

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return (
            f"Links(pairs={len(self)}, unmatched_rows={len(self.unmatched_rows)}, "
            f"unmatched_cols={len(self.unmatched_cols)}, threshold={self.threshold:.2f})"
        )

    def to_frame(self) -> Frame:
        """Return a line for each link, in the kind of frame that ``link`` was given.

        Its columns are ``left`` and ``right``, which hold pandas's index labels or else positions;
        ``score`` and ``probability``; and both registers' own, ending in ``_left`` or ``_right``.
        """
        values = {"score": self.scores, "probability": self.probabilities}
        return pairs_frame(self.left, self.right, self.rows, self.cols, values)
