import gzip
import random
from contextlib import suppress

import pytest

from matchless.files import sequences as files

pytest.importorskip("charset_normalizer")

COUNTED = "3 5\n2 0 4\n0\n1 3\n"
MODEL = "I: (state)\n\t(0) 1.0\nF: (state)\n\t(1) 0.5\nS: x\n\t(0,2) 1\nT: x\n\t(0,2,1) 1.0\n"


@pytest.fixture
def written(tmp_path):
    def write(content):
        path = tmp_path / "file"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.mark.parametrize(
    "content",
    [
        COUNTED,
        gzip.compress(COUNTED.encode()),
        COUNTED.encode("utf-16"),
        "\ufeff" + COUNTED.replace("\n", " \r\n\r\n").replace("2 0", "2\t0"),
    ],
)
def test_counted_files_as_people_save_them(written, content):
    file = files.read_sequences(written(content))
    assert (file.sequences, file.symbols) == ([[0, 4], [], [3]], range(5))
    assert files.format_sequences(file.sequences, file.format, file.symbols) == COUNTED


def test_text_keeps_its_line_numbers(written):
    path = written("to be\n\n or not \n")
    assert files.read_sequences(path).sequences == ["to be", " or not "]
    words = files.read_sequences(path, "words")
    assert (words.sequences, words.lines) == ([["to", "be"], ["or", "not"]], [1, 3])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n", "is empty"),
        ("2 5\n1 0\n3 1 2\n", "line 3: the length is 3, but 2"),
        ("2 5\n\n1 x\n0\n", "line 3: 'x' is not a whole number"),
        ("1 5\n1 5\n", "line 2: symbol 5 is outside"),
        ("9 5\n1 0\n", "line 1: 9 sequences are announced, and 1 follow"),
        ("1 99999999999\n0\n", "past the limit"),
        ("My data\n" + COUNTED, "line 1: expected the number of sequences"),
        ("2 0 4\n1 3\n", "line 1: expected the number of sequences"),
        (COUNTED.replace(" ", ","), "line 1: expected the number of sequences"),
    ],
)
def test_a_malformed_line_is_named(written, content, message):
    with pytest.raises(ValueError, match=message):
        files.read_sequences(written(content))


def test_competition_answers(written):
    assert files.read_pautomac_solution(written("2\n0.75\n2.5e-1\n")).tolist() == [0.75, 0.25]
    with pytest.raises(ValueError, match="line 3: 'nan'"):
        files.read_pautomac_solution(written("2\n0.75\nnan\n"))
    targets = written("0.8 -1 0.5 7 0.5\n1.0 2 1.0\n")
    assert files.read_spice_targets(targets, 1) == [(0.8, {-1: 0.5, 7: 0.5})]
    with pytest.raises(ValueError, match="2 targets, but there are 3"):
        files.read_spice_targets(targets, 3)
    initial, operators, final = files.read_pautomac_model(written(MODEL))
    assert initial @ operators[2] @ final == 0.5


@pytest.mark.parametrize(
    ("read", "text"),
    [
        (files.read_sequences, COUNTED),
        (files.read_pautomac_model, MODEL),
        (files.read_pautomac_solution, "2\n0.75\n0.25\n"),
        (lambda path: files.read_spice_targets(path, 1), "0.8 -1 0.5 7 0.5\n"),
    ],
)
def test_damage_gives_a_result_or_a_value_error(written, read, text):
    rng, survivors = random.Random(0), 0
    for _ in range(200):
        damaged = list(text)
        for _ in range(rng.randint(1, 3)):
            damaged[rng.randrange(len(text))] = rng.choice([*"019 \n,-.(e:²\x1c", "", "9" * 30])
        with suppress(ValueError):
            read(written("".join(damaged)))
            survivors += 1
    assert 0 < survivors < 200
