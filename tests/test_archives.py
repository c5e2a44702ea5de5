import gzip
import pickle
import struct

import numpy as np
import pytest

from asrkit.errors import AsrkitError
from asrkit.io.archives import read_entry, read_labels, read_matrices, read_matrix, write_archive, write_matrix

MATRICES = {
    "b-é": np.random.default_rng(0).normal(size=(20, 4)).astype(np.float32),
    "a": np.random.default_rng(1).normal(size=(3, 4)),
}


@pytest.fixture(autouse=True)
def offsets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_archive(tmp_path / "m.ark", MATRICES.items())


def assert_matrices(rspecifier, expected=MATRICES, atol=0, **options):
    found = dict(read_matrices(rspecifier, **options))
    assert list(found) == list(expected)
    for key, matrix in found.items():
        np.testing.assert_allclose(matrix, expected[key], atol=atol, rtol=0)
        assert matrix.flags.writeable


def test_every_way_to_name_a_table(tmp_path, offsets):
    (tmp_path / "m.ark.gz").write_bytes(gzip.compress((tmp_path / "m.ark").read_bytes()))
    (tmp_path / "my é.ark").write_bytes((tmp_path / "m.ark").read_bytes())
    (tmp_path / "m.scp").write_bytes(f"\ufeffb-é\tmy é.ark:{offsets[0]}\r\n\r\n a  m.ark:{offsets[1]} \r\n".encode())
    for name in ("ark:m.ark", "m.ark", "ark,s,cs:m.ark", "o,ark:m.ark.gz", "scp,p:m.scp", "m.scp", tmp_path / "m.ark"):
        assert_matrices(name)
    assert_matrices("ark:gunzip -c m.ark.gz |", allow_pipes=True)
    with pytest.raises(AsrkitError, match="not a Kaldi rspecifier"):
        list(read_matrices("ark,scp:m.ark,m.scp"))


def test_a_long_list(tmp_path, offsets):
    (tmp_path / "m.scp").write_text("".join(f"{key} m.ark:{offsets[1]}\n" for key in range(3000)))
    assert sum(len(matrix) for _, matrix in read_matrices("m.scp")) == 9000


def test_text_that_kaldiio_misreads(tmp_path):
    (tmp_path / "t").write_bytes("\ufeffa [ 1 0.5 ]\r\n\r\nb\t[\r\n 1e-05 2\r\n3 4]\r\nc [ ]".encode())
    assert_matrices("ark,t:t", {"a": [[1, 0.5]], "b": [[1e-5, 2], [3, 4]], "c": np.zeros((0, 0))})


def test_ranges(offsets):
    matrix, entry = MATRICES["b-é"], f"m.ark:{offsets[0]}"
    cases = {"[2:4]": matrix[2:5], "[2:4,1:1]": matrix[2:5, 1:2], "[:,0:1]": matrix[:, :2], "[18:22]": matrix[18:]}
    for ranges, expected in cases.items():
        np.testing.assert_array_equal(read_entry(entry + ranges), expected)
    for ranges in ("[18:23]", "[4:2]", "[0:1,0:4]", "[-1:2]", "[0:9:2]"):
        with pytest.raises(AsrkitError, match=r"m\.ark"):
            read_entry(entry + ranges)


def test_vectors_and_empty_matrices(tmp_path):
    places = write_archive(
        tmp_path / "v", [("i", np.array([4, -1, 7])), ("n", np.zeros(0, int)), ("e", np.zeros((0, 13)))]
    )
    assert [read_entry(f"v:{place}").shape for place in places] == [(3,), (0,), (0, 0)]
    assert read_entry(f"v:{places[0]}").tolist() == [4, -1, 7]


@pytest.mark.parametrize(
    "item", [("a b", [1]), ("", [1]), ("a\n", [1]), ("ok", [1]), ("a", [[np.nan]]), ("a", [2**40]), ("a", ["x"])]
)
def test_a_bad_item_leaves_the_old_archive(tmp_path, item):
    with pytest.raises(AsrkitError, match=r"m\.ark: key"):
        write_archive(tmp_path / "m.ark", [("ok", np.ones((1, 1))), item])
    assert_matrices("m.ark")


def float_header(rows, columns):
    return b"k \0BFM " + struct.pack("<BiBi", 4, rows, 4, columns)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"k PKL" + pickle.dumps([1]), "'k'.*pickle"),
        (b"k NPY123", "'k'.*NumPy"),
        (b"k RIFF1234", "'k'.*audio"),
        (float_header(2, 2) + bytes(12), "'k'.*truncated"),
        (float_header(2**30, 2**30), "'k'.*header claims"),
        (float_header(-1, -1), "'k'.*damaged"),
        (float_header(1, 1) + struct.pack("<f", np.nan), "'k'.*NaN"),
        (b"k [ 1 2\n 3 ]\n", "'k'.*rows of 1 and of 2"),
        (b"k [ 1 2\n", "'k'.*truncated"),
        (b"k [ 1 ]\nk [ 2 ]\n", "'k' occurs twice"),
        (float_header(1, 1)[2:] + bytes(4), "bare matrix"),
    ],
)
def test_bad_archives_are_named(tmp_path, content, cause):
    (tmp_path / "bad.ark").write_bytes(content)
    with pytest.raises(AsrkitError, match=f"bad.ark.*{cause}"):
        list(read_matrices("bad.ark"))


def test_pipes_need_permission_and_must_succeed(tmp_path):
    (tmp_path / "p.scp").write_text("k touch ran; echo [ 1 ] |\n")
    with pytest.raises(AsrkitError, match="--allow-pipes"):
        list(read_matrices("p.scp"))
    assert not (tmp_path / "ran").exists()
    assert_matrices("p.scp", {"k": [[1]]}, allow_pipes=True)
    for command in ("cat m.ark; exit 3 |", "head -c 50 m.ark; exit 3 |", "(exit 3) | cat |"):
        with pytest.raises(AsrkitError, match="exit status 3"):
            list(read_matrices(f"ark:{command}", allow_pipes=True))


def test_damage_gives_a_message_or_values(tmp_path):
    random = np.random.default_rng(0)
    posteriors = b"p \0B" + b"".join(struct.pack("<Bi", 4, value) for value in (2, 1, 5, 0x3F800000, 0))
    compressed = b"c \0BCM " + struct.pack("<ffii", 0, 1, 2, 1) + bytes(range(10))
    samples = [
        (tmp_path / "m.ark").read_bytes()[-120:],
        posteriors,
        compressed,
        b"a [ 1 2\n 3 4 ]\n",
        b"a [ 1 1 ] [ ]\n",
    ]
    refused = 0
    for trial in range(500):
        data = bytearray(samples[trial % len(samples)])
        data[random.integers(len(data))] = random.integers(256)
        (tmp_path / "f").write_bytes(data[: random.integers(2 * len(data))])
        for read in (read_matrices, read_labels):
            try:
                list(read("f"))
            except AsrkitError as error:
                assert str(error).startswith("f: ")
                refused += 1
    assert 500 < refused < 1000


def test_kaldi_reads_ours_and_we_read_its_compressed_matrices(tmp_path, kaldi):
    write_matrix(tmp_path / "a.mat", MATRICES["a"])
    write_archive(tmp_path / "m.ark", [*MATRICES.items(), ("empty", np.zeros((0, 4))), ("z", np.ones((1, 1)))])
    write_archive(tmp_path / "i.ark", [("k", np.array([3, 1]))])
    assert kaldi("copy-int-vector ark:i.ark ark,t:-").split() == ["k", "3", "1"]
    kaldi("copy-matrix --binary=false a.mat a.txt")
    np.testing.assert_allclose(read_matrix(tmp_path / "a.txt"), MATRICES["a"], atol=1e-5)
    for method in (2, 3, 5):
        kaldi(
            f"copy-feats --compress --compression-method={method} ark:m.ark ark,scp:c.ark,c.scp;"
            "copy-feats scp:c.scp ark,t:c.txt"
        )
        for name in ("c.ark", "c.scp"):
            assert_matrices(name, dict(read_matrices("c.txt")), atol=2e-5)


def test_labels_in_all_of_kaldis_forms(tmp_path, kaldi):
    long = np.arange(20000) % 7
    (tmp_path / "ali").write_text(f"zeros 0 0\nnone \nlong {' '.join(map(str, long))}\nlast 4")
    (tmp_path / "post").write_text("silent [ ] [ ]\nsoft [ 1 0.25 2 0.75 ] [ ] [ 3 1 ]\n")
    kaldi("(cat ali; echo) | copy-int-vector ark:- ark,scp:ali.ark,ali.scp; ali-to-post ark:ali.ark ark:hard")
    kaldi("copy-post ark:post ark,scp:post.ark,post.scp")
    for name in ("ali", "ali.ark", "ali.scp", "hard"):
        found = {key: labels.classes.tolist() for key, labels in read_labels(name)}
        assert found == {"zeros": [0, 0], "none": [], "long": long.tolist(), "last": [4]}
    for name in ("post", "post.ark", "post.scp"):
        found = {key: [np.asarray(part).tolist() for part in labels] for key, labels in read_labels(name)}
        assert found == {"silent": [2, [], [], []], "soft": [3, [1, 2, 3], [0, 0, 2], [0.25, 0.75, 1]]}
