import numpy as np
import pytest
from scipy.linalg import eigh
from scipy.sparse import csr_array

from benchmarks.shapes.meshes import creature, disguised, error, lion
from matchless.runtime.errors import InputError
from matchless.shapes import match_shapes
from matchless.shapes.spectral import surface, zoomout

robust_laplacian = pytest.importorskip("robust_laplacian")
pytestmark = pytest.mark.filterwarnings("error")

SOURCE, TARGET = disguised(creature(0, 900), np.random.default_rng(0)), creature(1, 700)
CLOSE = 0.03  # About the spacing of the vertices. The mirror image has five times this error.


def matched(source, target, **options):
    return match_shapes(source.vertices, target.vertices, source.faces, target.faces, **options)


def mixed_winding(faces):
    return np.where(np.arange(len(faces))[:, None] % 2, faces, faces[:, ::-1])


@pytest.mark.parametrize(
    "faces",
    [SOURCE.faces, SOURCE.faces[:, ::-1], mixed_winding(SOURCE.faces), None],
    ids=["a mesh", "wound inwards", "wound both ways", "a cloud"],
)
def test_left_and_right_are_told_apart(faces):
    source = SOURCE._replace(vertices=1e4 * SOURCE.vertices + 1e6, faces=faces)
    assert error(source, TARGET, matched(source, TARGET)) < CLOSE


def test_in_a_mirror_image_left_becomes_right():
    mirrored = TARGET._replace(vertices=TARGET.vertices * [-1, 1, 1])
    assert error(SOURCE, mirrored, matched(SOURCE, mirrored)) > 4 * CLOSE


def test_a_shuffled_copy_is_matched_exactly():
    copy = disguised(TARGET._replace(marks=np.arange(700)), np.random.default_rng(1))
    assert np.array_equal(matched(TARGET, copy), copy.marks)


def test_bijective_uses_each_target_once():
    matches = matched(TARGET, SOURCE, bijective=True)
    assert len(set(matches)) == len(matches)
    assert error(TARGET, SOURCE, matches) < CLOSE


def test_loose_triangles_and_dust_match_like_the_clean_mesh():
    corners = SOURCE.vertices[SOURCE.faces].reshape(-1, 3)
    vertices = np.vstack([corners, 9 + 0.01 * np.eye(3), [[-50, 0, 0]]])
    faces = np.arange(len(corners) + 3).reshape(-1, 3)
    matches = match_shapes(vertices, TARGET.vertices, faces, TARGET.faces)
    per_vertex = np.empty(900, int)
    per_vertex[SOURCE.faces.ravel()] = matches[: len(corners)]
    assert np.array_equal(per_vertex[SOURCE.faces.ravel()], matches[: len(corners)])
    assert error(SOURCE, TARGET, per_vertex) < CLOSE


def test_a_flap_whose_two_faces_cancel_does_no_harm():
    (a, b, _), tip = SOURCE.faces[0], 1.01 * SOURCE.vertices[SOURCE.faces[0, 0]]
    faces = np.vstack([SOURCE.faces, [[a, b, 900], [a, 900, b]]])
    source = SOURCE._replace(vertices=np.vstack([SOURCE.vertices, tip]), faces=faces)
    assert error(source, TARGET, matched(source, TARGET)) < CLOSE


def test_a_rough_answer_is_refined_whatever_the_threads():
    random, rough = np.random.default_rng(0), np.zeros(900, int)
    rough[SOURCE.marks] = TARGET.marks
    rough[::2] = random.integers(700, size=450)
    one, two = (matched(SOURCE, TARGET, initial=rough, threads=threads) for threads in (1, 2))
    assert error(SOURCE, TARGET, one) < CLOSE
    assert np.array_equal(one, two)


def test_unlike_shapes_draw_a_warning():
    u, v = np.random.default_rng(0).uniform(0, 2 * np.pi, (2, 1500))
    ring = np.column_stack([(3 + np.cos(v)) * np.cos(u), (3 + np.cos(v)) * np.sin(u), np.sin(v)])
    with pytest.warns(UserWarning, match="no map fits"):
        match_shapes(ring, TARGET.vertices)


def test_eigenfunctions_equal_a_dense_solver_s():
    shape = creature(0, 200)
    stiffness, mass = robust_laplacian.mesh_laplacian(shape.vertices, shape.faces)
    areas = mass.diagonal() / mass.sum()
    values, basis = surface._eigenfunctions(csr_array(stiffness), areas, 20)
    expected, vectors = eigh(stiffness.toarray(), np.diag(areas), subset_by_index=(1, 20))
    np.testing.assert_allclose(values, expected, rtol=1e-5)
    np.testing.assert_allclose(abs(areas @ (basis * vectors)), 1, atol=1e-3)


def test_the_cheapest_pairs_equal_those_of_the_whole_cost_matrix():
    random = np.random.default_rng(0)
    fixed, lengths, products, tangents = (
        random.normal(size=shape).astype(np.float32) for shape in ((19, 23), 19, (19, 23), (38, 46))
    )
    determinants = np.linalg.det(tangents.reshape(2, 19, 2, 23).transpose(1, 3, 0, 2))
    costs = fixed + lengths[:, None] - 2 * products - zoomout._ORIENTATION_WEIGHT * determinants
    cols, rows = np.empty(19, np.int32), np.empty(23, np.int32)
    mean = zoomout._pick_cheapest(fixed, lengths, products, tangents, cols, rows)
    assert (cols.tolist(), rows.tolist()) == (costs.argmin(1).tolist(), costs.argmin(0).tolist())
    assert mean == pytest.approx(np.append(costs.min(0), costs.min(1)).mean(), rel=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"source": np.ones((200, 2))}, "source must have 3 coordinates"),
        ({"source": np.ones((200, 3))}, "source has 1 distinct points"),
        ({"source": np.outer(np.arange(200), [1, 2, 3])}, "lie on a line"),
        ({"source": np.vstack([TARGET.vertices, TARGET.vertices + 9])}, "falls into 2 pieces"),
        ({"source": np.full((200, 3), np.nan)}, "NaN"),
        ({"source_faces": [[0, 1, 2, 3]]}, "source_faces must be triangles"),
        ({"target_faces": [[0, 1, 700]]}, "target_faces must hold whole vertex indices"),
        ({"initial": [0, 1]}, "initial must name one target row for each"),
        ({"bijective": True}, "swap the two"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(InputError, match=message):
        match_shapes(**{"source": SOURCE.vertices, "target": TARGET.vertices} | change)


def test_a_real_animal_in_two_poses(data):
    source, target = disguised(lion(data, 5), np.random.default_rng(0)), lion(data, 8)
    assert error(source, target, matched(source, target)) < 0.015
