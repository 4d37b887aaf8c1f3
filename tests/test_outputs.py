import pytest

from fsl_jax import outputs


def by_stream(path, content):
    with outputs.replacing(path) as temporary:
        temporary.write_bytes(content)


@pytest.mark.parametrize("write", [outputs.write, by_stream])
def test_every_earlier_content_is_kept_once_and_named(write, tmp_path, capsys):
    for content in b"first", b"first", b"other", b"third":
        write(tmp_path / "labels.csv", content)
    kept = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert kept == {"labels.1.csv": b"first", "labels.2.csv": b"other", "labels.csv": b"third"}
    said = [line.rpartition("/")[2] for line in capsys.readouterr().err.splitlines()]
    assert said == ["labels.1.csv", "labels.2.csv"]


def test_a_write_that_fails_changes_nothing(tmp_path):
    (path := tmp_path / "labels.csv").write_text("edited")
    with pytest.raises(KeyboardInterrupt), outputs.replacing(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert [each.read_text() for each in tmp_path.iterdir()] == ["edited"]
