"""``matchless automaton``: learn a weighted automaton from sequences, and use it."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from matchless.cli.common_flags import Seed, ShowProgress, Threads
from matchless.cli.outputs import check_outputs
from matchless.runtime.errors import InputError

if TYPE_CHECKING:
    from matchless.automata import SequenceModel
    from matchless.files.sequences import SequenceFile

Model = Annotated[Path, typer.Argument(help="A model written by `fit`.")]
Sequences = Annotated[Path, typer.Argument(help="One sequence a line, compressed or not.")]
Output = Annotated[Path | None, typer.Option("--output", "-o", help="The file to write.")]
Format = Annotated[
    str,
    typer.Option(
        help="characters, words, or counted (PAutomaC and SPiCe). auto recognises counted files "
        "and reads others as characters."
    ),
]


def _load(model: Path) -> "SequenceModel":
    from matchless.automata import SequenceModel

    return SequenceModel.load(model)


def _read(path: Path, model: "SequenceModel") -> "SequenceFile":
    from matchless.files.sequences import format_of, read_sequences

    return read_sequences(path, format_of(model.alphabet.symbols, model.alphabet.text))


def _write(text: str, path: Path | None) -> None:
    if path is None:
        print(text, end="")
        return
    from matchless.files.atomic import atomic_path

    with atomic_path(path) as draft:
        draft.write_text(text, encoding="utf-8")


def fit(
    sequences: Sequences,
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    format: Format = "auto",
    validation: Annotated[
        Path | None, typer.Option(help="Held-out sequences; by default a tenth is set aside.")
    ] = None,
    mode: Annotated[str | None, typer.Option(help="windowed or untruncated.")] = None,
    max_length: Annotated[int | None, typer.Option(help="The longest substring counted.")] = None,
    basis: Annotated[
        str | None,
        typer.Option(
            help="full, matching, shifted-matching, frequency-first, most-frequent, highest-norm, "
            "random-cuts or length."
        ),
    ] = None,
    basis_size: Annotated[int | None, typer.Option(help="For the last four bases.")] = None,
    scaling: Annotated[
        float | None, typer.Option(help="0 to 1: how far rare strings count.")
    ] = None,
    states: Annotated[int | None, typer.Option(help="Use this many states.")] = None,
    max_states: Annotated[int, typer.Option(help="The most states to consider.")] = 2000,
    counts: Annotated[
        bool, typer.Option(help="Interpolate a windowed model with the counts.")
    ] = True,
    time_limit: Annotated[
        float | None, typer.Option(help="Seconds after which no further setting is tried.")
    ] = None,
    seed: Seed = 0,
    threads: Threads = None,
    progress: ShowProgress = None,
) -> None:
    """Learn a model. Settings that are left out are chosen on held-out data."""
    from matchless.automata import learn
    from matchless.files.sequences import read_sequences

    check_outputs(output, inputs=[sequences, validation])
    file = read_sequences(sequences, format)
    model = learn(
        file.sequences,
        validation=read_sequences(validation, file.format).sequences if validation else None,
        mode=mode,
        max_length=max_length,
        basis=basis,
        basis_size=basis_size,
        scaling=scaling,
        states=states,
        max_states=max_states,
        counts=counts,
        symbols=file.symbols,
        seed=seed,
        threads=threads,
        time_limit=time_limit,
        progress=progress,
    )
    model.save(output)
    print(
        f"Read {len(file.sequences):,} sequences ({file.format}) over "
        f"{len(model.alphabet.symbols):,} symbols.\nChose: {model.settings}.\n"
        f"Held out: {min(trial.bits for trial in model.trials):.4f} bits per symbol.",
        file=sys.stderr,
    )


def score(
    model: Model,
    sequences: Sequences,
    solution: Annotated[
        Path | None, typer.Option(help="PAutomaC's true probabilities, for its perplexity.")
    ] = None,
    targets: Annotated[
        Path | None, typer.Option(help="SPiCe's targets: score the file as prefixes, by NDCG@5.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write each line's log-probability here.")
    ] = None,
) -> None:
    """Print bits per symbol and perplexity, or a competition's score."""
    import math

    from matchless.automata import pautomac_perplexity, spice_ndcg
    from matchless.files import sequences as files
    from matchless.files.output import write_table

    if targets and (solution or output):
        raise InputError("--targets scores prefixes, so it goes without --solution and --output.")
    check_outputs(table=output, inputs=[model, sequences, solution])
    learned = _load(model)
    file = _read(sequences, learned)
    if targets:
        wanted = files.read_spice_targets(targets, len(file.sequences))
        print(f"NDCG@5: {spice_ndcg(learned.predict(file.sequences).symbols, wanted):.4f}")
        return
    logs = learned.log_probability(file.sequences)
    codes = learned.alphabet.encode(file.sequences).codes
    bits = -logs.sum() / math.log(2) / (len(codes) + len(logs))
    report = [
        f"sequences: {len(logs)}",
        f"symbols: {len(codes)}",
        f"unknown symbols: {(codes == learned.alphabet.unknown).sum()}",
        f"bits per symbol: {bits:.4f}",
        f"perplexity per symbol: {2**bits:.4f}",
    ]
    if solution:
        truth = files.read_pautomac_solution(solution)
        report.append(f"PAutomaC perplexity: {pautomac_perplexity(logs, truth):.4f}")
    if output:
        write_table({"line": file.lines, "log_probability": logs}, output)
    print("\n".join(report))


def predict(
    model: Model,
    prefixes: Sequences,
    k: Annotated[int, typer.Option("-k", help="How many symbols to rank.")] = 5,
    spice: Annotated[
        bool, typer.Option("--spice", help="Write SPiCe's ranking lines, with -1 for the end.")
    ] = False,
    output: Output = None,
) -> None:
    """Rank the next symbol after each line, as CSV. The end of the sequence is </s>."""
    from matchless.automata import END
    from matchless.files.output import write_table

    check_outputs(output, inputs=[model, prefixes])
    learned = _load(model)
    file = _read(prefixes, learned)
    rankings, probabilities = learned.predict(file.sequences, k)
    if spice:
        lines = (" ".join("-1" if s is END else str(s) for s in ranking) for ranking in rankings)
        _write("".join(f"{line}\n" for line in lines), output)
        return
    ranks = range(1, probabilities.shape[1] + 1)
    columns = {
        "line": [line for line in file.lines for _ in ranks],
        "rank": list(ranks) * len(rankings),
        "symbol": [str(symbol) for ranking in rankings for symbol in ranking],
        "probability": probabilities.ravel(),
    }
    write_table(columns, output)


def sample(
    model: Model,
    count: Annotated[int, typer.Option("--count", "-n", help="How many sequences.")] = 10,
    prefix: Annotated[str, typer.Option(help="How each sequence begins.")] = "",
    max_symbols: Annotated[int, typer.Option(help="Cut a sequence off here.")] = 1000,
    seed: Seed = 0,
    output: Output = None,
) -> None:
    """Draw sequences, in the format that the model learned from."""
    from matchless.files.sequences import format_of, format_sequences, parse_sequence

    check_outputs(output, inputs=[model])
    learned = _load(model)
    symbols = learned.alphabet.symbols
    format = format_of(symbols, learned.alphabet.text)
    opening = parse_sequence(prefix, format)
    drawn = learned.sample(count, prefix=opening, max_symbols=max_symbols, seed=seed)
    _write(format_sequences(drawn, format, symbols), output)


def inspect(
    file: Annotated[Path, typer.Argument(help="A model or, with --hankel, sequences.")],
    dot: Annotated[Path | None, typer.Option(help="Write a Graphviz drawing here.")] = None,
    openfst: Annotated[
        Path | None, typer.Option(help="Write an OpenFst acceptor here, and its symbols to .syms.")
    ] = None,
    deterministic: Annotated[
        int | None, typer.Option(help="Export a deterministic approximation with this many states.")
    ] = None,
    hankel: Annotated[
        int | None, typer.Option(help="Describe the Hankel matrix of substrings up to this length.")
    ] = None,
    format: Format = "auto",
) -> None:
    """Describe or export a model, or describe the Hankel matrix of some sequences."""
    if hankel is not None:
        from matchless.automata import Hankel
        from matchless.files.sequences import read_sequences

        if dot or openfst:
            raise InputError("--dot and --openfst export a model, so they go without --hankel.")
        matrix = Hankel.from_sequences(read_sequences(file, format).sequences, hankel)
        print(f"size: {matrix.size}\nstructural rank: {matrix.structural_rank}")
        return
    names = Path(f"{openfst}.syms") if openfst else None
    check_outputs(dot, openfst, names, inputs=[file])
    learned = _load(file)
    exported = learned if deterministic is None else learned.deterministic(deterministic)
    if openfst:
        for text, path in zip(exported.to_openfst(), (openfst, names), strict=True):
            _write(text, path)
    if dot:
        _write(exported.to_dot(max_states=deterministic or 30), dot)
    print(f"symbols: {len(learned.alphabet.symbols)}\nsettings: {learned.settings}")
    for settings, bits in learned.trials:
        print(f"tried: {bits:.4f} bits per symbol, {settings}")


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
    for command in (fit, score, predict, sample, inspect):
        group.command()(command)
    app.add_typer(group, name="automaton", help="Learn a weighted automaton from sequences.")
