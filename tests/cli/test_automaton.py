import csv
import io

import pytest

from matchless.automata import memory

pytest.importorskip("charset_normalizer")


@pytest.fixture
def fitted(command, tmp_path):
    def run(text, *options):
        data, model = tmp_path / "data.txt", tmp_path / "model"
        data.write_text(text)
        outcome = command("automaton", "fit", data, "-o", model, "--max-states", 20, *options)
        assert outcome.status == 0, outcome.err
        return model, data

    return run


def test_text_from_fit_to_export(command, fitted, tmp_path):
    model, data = fitted("a=a=\na=\n" * 50)
    scored = command("automaton", "score", model, data, "-o", tmp_path / "lines.csv")
    assert (
        float(dict(line.split(": ") for line in scored.out.splitlines())["bits per symbol"]) < 0.3
    )
    assert len((tmp_path / "lines.csv").read_text().splitlines()) == 101
    data.write_text("\na\n")
    rows = list(csv.reader(io.StringIO(command("automaton", "predict", model, data, "-k", 2).out)))
    assert [rows[1][:3], len(rows)] == [["2", "1", "'="], 3]
    drawn = command("automaton", "sample", model, "-n", 9, "--prefix", "a=a").out.splitlines()
    assert drawn.count("a=a=") >= 8

    exports = ["--dot", tmp_path / "a.dot", "--openfst", tmp_path / "a.fst"]
    assert "--deterministic" in command("automaton", "inspect", model, *exports).err
    assert not list(tmp_path.glob("a.*"))
    assert "tried:" in command("automaton", "inspect", model, *exports, "--deterministic", 8).out
    assert sorted(path.name for path in tmp_path.glob("a.*")) == ["a.dot", "a.fst", "a.fst.syms"]
    assert command("automaton", "inspect", data, "--hankel", 3).out.startswith("size: 7\n")


def test_words(command, fitted):
    model, _ = fitted("to be or not\n" * 40, "--format", "words")
    assert command("automaton", "sample", model, "-n", 1, "--prefix", "to").out == "to be or not\n"


def test_competition_files(command, fitted, tmp_path):
    model, data = fitted("80 3\n" + "2 0 1\n1 0\n" * 40)
    answers = tmp_path / "answers"
    data.write_text("2 3\n2 0 1\n1 0\n")
    answers.write_text("2\n0.5\n0.5\n")
    scored = command("automaton", "score", model, data, "--solution", answers)
    assert "PAutomaC perplexity: 2.0" in scored.out
    data.write_text("2 3\n0\n2 0 1\n")
    answers.write_text("1.0 0 1.0\n1.0 -1 1.0\n")
    assert (
        command("automaton", "score", model, data, "--targets", answers).out == "NDCG@5: 1.0000\n"
    )
    assert command("automaton", "predict", model, data, "--spice", "-k", 1).out == "0\n-1\n"
    assert command("automaton", "sample", model, "-n", 4).out.startswith("4 3\n")


def test_mistakes_get_one_line_and_lose_nothing(command, fitted, monkeypatch):
    model, data = fitted("2 2\n1 0\n1 1\n")
    before = model.read_bytes(), data.read_bytes()
    mistakes = [
        (["fit", data, "-o", data], "also an input"),
        (["fit", model, "-o", data], "not text"),
        (["fit", data, "-o", model, "--format", "csv"], "format must be"),
        (["score", data, data], "not a Matchless file"),
        (["score", model, data, "--solution", data], "line 1"),
        (["sample", model, "-o", model], "also an input"),
        (["sample", model, "--prefix", "x"], "whole numbers"),
        (["inspect", model, "--deterministic", 10**9], "ask for fewer"),
    ]
    for arguments, message in mistakes:
        outcome = command("automaton", *arguments)
        assert (outcome.status, outcome.err.count("\n")) == (1, 1)
        assert message in outcome.err
    monkeypatch.setattr(memory, "memory_limit", lambda: 100)
    assert "lower --max-length" in command("automaton", "fit", data, "-o", model).err
    assert (model.read_bytes(), data.read_bytes()) == before
