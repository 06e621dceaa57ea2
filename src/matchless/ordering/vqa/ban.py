"""The bilinear attention network (Kim, Jun and Zhang 2018), with the ordering paper's branch."""

from typing import Literal, get_args

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm
from torch.nn.utils.rnn import pack_padded_sequence

from matchless.ordering.layer import PermutationOptimization
from matchless.ordering.vqa.counter import Counter
from matchless.runtime.checks import one_of, real_number
from matchless.runtime.errors import InputError
from matchless.tensors.precision import without_autocast

Branch = Literal["none", "lstm", "ordered"]
BRANCHES: tuple[Branch, ...] = get_args(Branch)
_LIGHT_DROPOUT, _HEAVY_DROPOUT = 0.2, 0.5  # The published rates.
# The paper's branch reads each object as four corners, a summary of its features and its relevance.
_SUMMARY = 8
_ELEMENT = 4 + _SUMMARY + 1
_ORDERING_STEPS = 3  # The paper's.


class BAN(nn.Module):
    """Score answers to a question about detected objects. The defaults are the published sizes.

    Args:
        words: The size of the vocabulary, in which token 0 is padding.
        answers: The number of answers.
        branch: What reads the objects beside the counter. ``"none"`` is the paper's BAN,
            ``"lstm"`` is BAN + LSTM, and ``"ordered"`` is BAN + LSTM + PO.
        features: The width of an object's features.
        width: The width of the question's states.
        glimpses: The number of attention maps.
        embedding: The width of each of the two tables of word vectors.
        branch_width: The width of the branch's comparator and LSTM.
        dropout: A factor on all the published dropout rates.
        word_vectors: ``(words, embedding)``, such as GloVe's. Both tables start from them, and the
            second is frozen.
    """

    def __init__(
        self,
        words: int,
        answers: int,
        branch: Branch = "ordered",
        *,
        features: int = 2048,
        width: int = 1280,
        glimpses: int = 8,
        embedding: int = 300,
        branch_width: int = 128,
        dropout: float = 1.0,
        word_vectors: Tensor | None = None,
    ) -> None:
        super().__init__()
        one_of(branch, "branch", BRANCHES)
        light, heavy = (
            _LIGHT_DROPOUT * real_number(dropout, "dropout", least=0),
            _HEAVY_DROPOUT * dropout,
        )
        vectors = torch.randn(words, embedding) if word_vectors is None else word_vectors.float()
        if vectors.shape != (words, embedding):
            raise InputError(
                f"word_vectors must have shape {(words, embedding)}, "
                f"but have {tuple(vectors.shape)}."
            )
        vectors = vectors.index_fill(0, vectors.new_zeros(1, dtype=torch.long), 0)
        self.tables = nn.ModuleList(
            nn.Embedding.from_pretrained(vectors.clone(), freeze=frozen, padding_idx=0)
            for frozen in (False, True)
        )
        self.gru = nn.GRU(2 * embedding, width, batch_first=True)

        self.object_keys = nn.Sequential(_dense(features, 3 * width, light), nn.Dropout(heavy))
        self.word_keys = _dense(width, 3 * width, light)
        self.pooling = nn.Parameter(torch.randn(glimpses, 3 * width))
        self.pooling_gain = nn.Parameter(self.pooling.detach().norm())
        self.pooling_bias = nn.Parameter(torch.randn(glimpses, 1, 1))

        self.counter = Counter()
        self.reader = None if branch == "none" else _Reader(features, branch_width, branch)
        extras = [self.counter.objects + 1, *([branch_width] if self.reader else [])]
        self.glimpses = nn.ModuleList(
            _Glimpse(features, width, extras, light) for _ in range(glimpses)
        )
        self.head = nn.Sequential(
            _dense(width, 2 * width), _dense(2 * width, answers, heavy, relu=False)
        )

    def forward(self, tokens: Tensor, features: Tensor, boxes: Tensor, mask: Tensor) -> Tensor:
        """Return the logits of the answers, ``(batch, answers)``.

        Args:
            tokens: ``(batch, length)``.
            features: ``(batch, n, features)``.
            boxes: ``(batch, n, 4)``: left, top, right and bottom.
            mask: ``(batch, n)``, True at each image's first objects, of which there is at least
                one, and False at the padding after them.
        """
        features, boxes = (torch.where(mask[..., None], each, 0) for each in (features, boxes))
        with without_autocast(features):  # Recurrent layers need hardware for a narrow type.
            question, _ = self.gru(torch.cat([table(tokens) for table in self.tables], 2))
        pooling = self.pooling * (self.pooling_gain / self.pooling.norm())
        keys = pooling[:, None] * self.word_keys(question)[:, None]
        logits = torch.einsum("bic,bgtc->bgit", self.object_keys(features), keys)
        logits = (logits + self.pooling_bias).masked_fill(~mask[:, None, :, None], -torch.inf)
        attention = logits.flatten(2).softmax(2).view(logits.shape)

        # The counter and the branch are shared and see nothing of the running question, so they
        # take all glimpses as one batch.
        count = len(self.glimpses)
        relevance = logits.max(3).values.transpose(0, 1).flatten(0, 1)
        extras = [self.counter(boxes.repeat(count, 1, 1), relevance)]
        if self.reader:
            extras.append(self.reader(features, boxes, relevance, mask, count))
        for index, glimpse in enumerate(self.glimpses):
            own = [extra.chunk(count)[index].to(question.dtype) for extra in extras]
            question = question + glimpse(features, question, attention[:, index], own)[:, None]
        return self.head(question.sum(1))


def _dense(inputs: int, outputs: int, dropout: float = 0, relu: bool = True) -> nn.Sequential:
    linear = weight_norm(nn.Linear(inputs, outputs), dim=None)  # type: ignore[arg-type]
    return nn.Sequential(nn.Dropout(dropout), linear, nn.ReLU() if relu else nn.Identity())


class _Glimpse(nn.Module):
    """What one attention map, its count and its reading add to every token of the question."""

    def __init__(self, features: int, width: int, extras: list[int], dropout: float) -> None:
        super().__init__()
        self.objects, self.words = _dense(features, width, dropout), _dense(width, width, dropout)
        self.joint = _dense(width, width, dropout, relu=False)
        self.extras = nn.ModuleList(_dense(size, width) for size in extras)

    def forward(
        self, features: Tensor, question: Tensor, attention: Tensor, extras: list[Tensor]
    ) -> Tensor:
        joint = ((attention.mT @ self.objects(features)) * self.words(question)).sum(1)
        added = (layer(extra) for layer, extra in zip(self.extras, extras, strict=True))
        return sum(added, self.joint(joint))


class _Reader(nn.Module):
    """An LSTM over each object's box, relevance and summary, in the given or a learned order."""

    def __init__(self, features: int, width: int, branch: Branch) -> None:
        super().__init__()
        self.summary = nn.Linear(features, _SUMMARY)
        self.ordering = (
            PermutationOptimization(_ELEMENT, width, steps=_ORDERING_STEPS)
            if branch == "ordered"
            else None
        )
        self.lstm = nn.LSTM(_ELEMENT, width, batch_first=True)
        for name, parameter in self.lstm.named_parameters():
            for gate in parameter.detach().chunk(4):
                (nn.init.zeros_ if "bias" in name else nn.init.xavier_uniform_)(gate)

    def forward(
        self, features: Tensor, boxes: Tensor, relevance: Tensor, mask: Tensor, glimpses: int
    ) -> Tensor:
        corners = boxes / boxes.amax((1, 2), keepdim=True).clamp(min=1e-6)
        described = torch.cat([corners, self.summary(features)], 2).repeat(glimpses, 1, 1)
        mask = mask.repeat(glimpses, 1)
        elements = torch.cat([described, relevance.masked_fill(~mask, 0)[..., None]], 2)
        weighted = elements * relevance.sigmoid()[..., None]
        if self.ordering:
            weighted = self.ordering(elements, mask, weighted)
        sizes = mask.sum(1).cpu()
        weighted = weighted.to(next(self.lstm.parameters()).dtype)
        with without_autocast(weighted):
            _, (_, cells) = self.lstm(
                pack_padded_sequence(weighted, sizes, True, enforce_sorted=False)
            )
        return cells[0]
