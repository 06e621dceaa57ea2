import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from matchless import match_study

MARKUP = "<script>alert(1)</script>$\\x$"
FLAGS = "--treatment", "treat", "--covariates", "age,area"


@pytest.fixture
def table(tmp_path):
    random = np.random.default_rng(0)
    age = random.integers(20, 70, 200)
    people = {
        "id": [f"{k:04}" for k in range(200)],
        "treat": np.where(random.random(200) < age / 200, "yes", "no"),
        "age": age,
        "area": random.choice(["=1+1", MARKUP, "west"], 200),
        "<b>y": random.normal(size=200),
    }
    pd.DataFrame(people).to_csv(tmp_path / "people.csv", index=False, sep=";", decimal=",")
    return tmp_path / "people.csv"


def test_the_command_gives_what_the_library_does(command, table, tmp_path):
    out, balance = tmp_path / "out.csv", tmp_path / "balance.csv"
    design = "--ratio", 2, "--caliper", 0.3, "--caliper", "age=2", "--exact", "area"
    files = "-o", out, "--balance", balance
    done = command("study", table, *FLAGS, *design, *files, "--outcome", "<b>y", "--verify")
    options = {"ratio": 2, "caliper": 0.3, "calipers": {"age": 2}, "exact": "area"}
    study = match_study(table, "treat", "age,area", **options)
    assert done.status == 0
    assert done.out.startswith(str(study))
    assert done.out.endswith(f"checked against every pair.\n\n{study.effect('<b>y')}\n")
    matched = pd.read_csv(out, dtype={"id": str})
    assert matched["id"].tolist() == [f"{k:04}" for k in np.flatnonzero(study.weights)]
    assert matched["weight"].tolist() == pytest.approx(study.data["weight"].to_list())
    assert "=1+1" not in set(matched["area"])
    assert pd.read_csv(balance)["ks_after"].tolist() == pytest.approx(
        list(study.balance["ks_after"])
    )


def test_json(command, table):
    design = "--method", "full", "--estimand", "ate", "--outcome", "<b>y"
    summary = json.loads(command("study", table, *FLAGS, *design, "--json").out)
    assert summary["effect"]["estimand"] == "ATE"
    assert summary["balance"][1]["variance_ratio_after"] is None
    assert summary["sizes"][0]["treated"] + summary["sizes"][1]["control"] == 200
    assert summary["optimal"] is True


def test_the_report_stands_alone_and_keeps_text_as_text(command, table, tmp_path):
    pytest.importorskip("matplotlib")
    report, plot = tmp_path / "report.html", tmp_path / "plot.png"
    done = command("study", table, *FLAGS, "--outcome", "<b>y", "--report", report, "--plot", plot)
    assert done.status == 0
    assert plot.read_bytes().startswith(b"\x89PNG")
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(report.read_text(encoding="utf-8"))
    assert f"area={MARKUP}" in texts
    assert any(text.startswith("ATT on <b>y") for text in texts)
    assert not {"script", "b", "link"} & {tag for tag, _ in tags}
    assert [own["src"][:10] for _, own in tags if "src" in own] == ["data:image"] * 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--outcome", "age"], "Take it out of --covariates"),
        (["--estimand", "ATE"], "--estimand ATE needs --method full"),
        (["--caliper", "wide"], "--caliper must be a number"),
        (["--caliper", "age=wide"], "--caliper on 'age'"),
        (["--caliper", "1", "--caliper", "2"], "given twice"),
        (["--balance", "balance.xlsx"], "cannot write balance.xlsx"),
    ],
)
def test_errors_name_the_flags(command, table, flags, message):
    done = command("study", table, *FLAGS, *flags)
    assert (done.status, done.out) == (1, "")
    assert message in done.err


def test_the_input_is_never_overwritten(command, table):
    assert "is also an input" in command("study", table, *FLAGS, "--report", table).err


def test_the_tutorial_runs_as_it_shows(command, data, tmp_path, monkeypatch, capsys):
    pytest.importorskip("matplotlib")
    page = (Path(__file__).parents[2] / "docs" / "study-examples.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    for name in ("lalonde.tab", "nhefs.csv"):
        shutil.copy(data / "assignment" / "tables" / name, name)
    blocks = [
        re.findall(f"```{kind}\n(.*?)```", page, re.DOTALL) for kind in ("sh", "python", "text")
    ]
    assert len(blocks[0]) == 2
    for line, snippet, shown in zip(*blocks, strict=True):
        exec(snippet, {})
        for printed in capsys.readouterr().out, command(*line.replace("\\", "").split()[1:]).out:
            # Figures may differ between equally good matchings, and the page wraps long lines.
            words = [re.sub(r"[-\d,.\s]+", " ", text) for text in (printed, *shown.split("...\n"))]
            assert all(part in words[0] for part in words[1:])
