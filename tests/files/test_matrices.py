import gzip
import io
import random

import numpy as np
import pytest
from scipy import sparse

from matchless.files import text
from matchless.files.arrays import read_source
from matchless.files.problems.matrices import read_costs

pytest.importorskip("polars")

MATRIX = np.array([[5, 2, 4], [3, 1, 6], [4, 3, 3]])


def saved(save, *arrays, **named):
    data = io.BytesIO()
    save(data, *arrays, **named)
    return data.getvalue()


FILES = {
    "npy": saved(np.save, MATRIX),
    "big-endian npy": saved(np.save, MATRIX.astype(">i4")),
    "npz": saved(np.savez_compressed, MATRIX),
    "csr": saved(sparse.save_npz, sparse.csr_array(MATRIX)),
    "coo": saved(sparse.save_npz, sparse.coo_matrix(MATRIX)),
    "savetxt": saved(np.savetxt, MATRIX),
    "csv": b"5,2,4\n3,1,6\n4,3,3\n",
    "labels": b",a,b,c\nx,5,2,4\ny,3,1,6\nz,4,3,3\n",
    "named labels": b"worker;a;b;c\nx;5;2;4\ny;3;1;6\nz;4;3;3\n",
    "pandas": b",0,1,2\n0,5,2,4\n1,3,1,6\n2,4,3,3\n",
    "column labels": b"a,b,c\n5,2,4\n3,1,6\n4,3,3\n",
    "orlib": b" 3\r\n 5 2 4 3\r\n 1 6 4 3\r\n 3\r\n",
}


@pytest.fixture
def file(tmp_path):
    def write(data):
        (tmp_path / "f").write_bytes(data)
        return tmp_path / "f"

    return write


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("data", FILES.values(), ids=FILES)
def test_a_matrix_reads_the_same_in_every_format(file, data, pack):
    values = read_costs(file(pack(data))).values
    assert values.dtype.isnative
    assert np.array_equal(values.toarray() if sparse.issparse(values) else values, MATRIX)


def test_npy_is_mapped_and_has_no_size_limit(file, monkeypatch):
    monkeypatch.setattr(text, "MAX_BYTES", 10)
    assert isinstance(read_costs(file(FILES["npy"])).values, np.memmap)


def test_labels_name_both_sides(file):
    costs = read_costs(file(FILES["labels"]))
    assert (costs.left.ids.tolist(), costs.right.ids.tolist()) == (list("xyz"), list("abc"))


def test_a_counting_first_column_is_never_taken_for_costs(file):
    path = file(b"worker,a,b\n1,5,2\n2,3,1\n3,4,3\n")
    with pytest.raises(ValueError, match="'worker' looks like an id"):
        read_costs(path)
    assert read_costs(path, id_column="worker").values.shape == (3, 2)


def test_large_integers_are_exact_or_refused(file):
    big = 2**60 + 1
    assert read_costs(file(f"{big},1\n2,3\n".encode())).values[0, 0] == big
    with pytest.raises(ValueError, match="would be rounded"):
        read_costs(file(f"{big},inf\n2,3\n".encode()))


def test_edges_keep_a_cost_of_zero(file):
    costs = read_costs(file(b"from,to,cost\na,x,0\nb,y,2\nb,x,1\n"), edges=True)
    assert (costs.values.nnz, costs.values.toarray().tolist()) == (3, [[0, 0], [1, 2]])
    assert read_costs(file(b"2\n1 2 0\n2 1 7\n")).values.nnz == 2
    with pytest.raises(ValueError, match="line 3: this pair has a cost"):
        read_costs(file(b"from,to,cost\na,x,0\na,x,2\n"), edges=True)


def test_one_array_of_several_is_picked_by_name(file):
    path = file(saved(np.savez, x=MATRIX, y=np.arange(4)))
    assert read_source(f"{path}:y").values.shape == (4, 1)
    with pytest.raises(ValueError, match="the arrays in this file are x, y"):
        read_source(path)


OUT_OF_RANGE = {"format": b"csr", "shape": [1, 1], "data": [1], "indices": [9], "indptr": [0, 1]}
BAD_FILES = {
    "is empty": b"",
    "is not a .npy": FILES["npy"][:-8],
    "is not a .npz": FILES["npz"][:-8],
    "file of numbers": saved(np.save, np.array([{}])),
    "real numbers": saved(np.save, MATRIX * 1j),
    "must be a matrix": saved(np.save, np.ones((2, 2, 2))),
    "is not a SciPy sparse": saved(np.savez, **OUT_OF_RANGE),
    "a side": saved(sparse.save_npz, sparse.coo_array((10**12, 10**12))),
    "holds 8 numbers instead of 9": FILES["orlib"][:-4],
    "is not an OR-Library": b"2\n1 2\n3 x\n",
    "does not fit in 64 bits": b"2\n1 2\n3 99999999999999999999\n",
    "line 2, column 1: -inf is no cost": b"1,inf\n-inf,2\n",
    "the id 'x' was used": b",a\nx,1\nx,2\n",
    "2 columns named 'a'": b",a,a\nx,1,2\n",
}


@pytest.mark.parametrize(("cause", "data"), BAD_FILES.items(), ids=BAD_FILES)
def test_bad_files_are_refused_with_the_cause(file, cause, data):
    with pytest.raises(ValueError, match=cause):
        read_costs(file(data))


@pytest.mark.filterwarnings("ignore")
def test_damaged_files_give_costs_or_a_message(file):
    rng = random.Random(0)
    outcomes = set()
    for _ in range(400):
        data = bytearray(rng.choice(list(FILES.values())))
        start = rng.randrange(len(data))
        data[start : start + rng.choice([1, 2, 999])] = rng.choices(b"\0\n, -.19x\xff", k=2)
        path = file(data)
        try:
            costs = read_costs(path)
            assert costs.values.shape == (len(costs.left), len(costs.right))
            outcomes.add("read")
        except ValueError as error:
            outcomes.add("refused" if str(error).startswith(str(path)) else str(error))
    assert outcomes == {"read", "refused"}
