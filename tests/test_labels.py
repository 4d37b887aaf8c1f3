"""What folders and CSV files are taken to mean. Listing reads no image, so the files are empty."""

import collections

import pytest
from fabricate import save

from fsl_jax import InputError
from fsl_jax.data.labels import list_labelled


def fill(root, folders):
    for folder in folders.split(","):
        save(root / folder / "1.png", b"")
    return root


def classes(root, **options):
    return collections.Counter(
        f"{each.split}:{each.label}".removeprefix("None:")
        for each in list_labelled(root, **options)
    )


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ("train/a,train_masks/a,test/b,test_masks/b", {"train:a": 1, "test:b": 1}),
        ("train/a,train/b,train_masks/a", {"train:a": 1, "train:b": 1}),
        ("train/train/a,test/test/b,val/images/c", {"train:a": 1, "test:b": 1, "val:c": 1}),
        ("base/a,val/b,novel/c", {"train:a": 1, "val:b": 1, "test:c": 1}),
        ("seg_train/seg_train/a,seg_train/seg_train/b", {"a": 1, "b": 1}),
        (
            "positive test/monday,positive test/tuesday,negative test/monday",
            {"positive test": 2, "negative test": 1},
        ),
        ("valid/monday,invalid/monday", {"valid": 1, "invalid": 1}),
        ("valid/monday,not valid/monday", {"valid": 1, "not valid": 1}),
        ("train/photos/1,train/art/1,test/a", {"train:photos": 1, "train:art": 1, "test:a": 1}),
        ("acid/monday,base/monday", {"acid": 1, "base": 1}),
        ("train,bus", {"train": 1, "bus": 1}),
        ("train/day,bus/day,car/day", {"train": 1, "bus": 1, "car": 1}),
        ("freight train,blood test", {"freight train": 1, "blood test": 1}),
        ("a,A", {"a": 1, "A": 1}),
    ],
)
def test_layouts(folders, expected, tmp_path):
    assert classes(fill(tmp_path, folders)) == expected


@pytest.mark.parametrize(
    "folders",
    [
        "train/a,train/b,eval/a,eval/b",
        "train/a,train/b,unseen/c",
        "train/a,train/b,unlabelled",
        "seg_train/seg_train/a,seg_test/seg_test/a,seg_pred/seg_pred",
        "images_background/a/1,images_evaluation/b/1",
        "TrainingSet/a,testset/a",
        "train2017,val2017",
        "train_images/a,train_images/b,public_test",
        "train/a,train/b,unlabelled,extra",
        "train,test",
        "val,test",
        "train,train_masks",
        "archive/train,archive/test,archive/extra",
    ],
)
def test_splits_never_become_classes_unless_that_is_asked_for(folders, tmp_path):
    for depth in None, 2:
        with pytest.raises(InputError, match=r"look like splits.*`class_depth` to 1"):
            classes(fill(tmp_path, folders), class_depth=depth)
    assert len(classes(tmp_path, class_depth=1)) > 1


def test_classes_two_levels_down(tmp_path, capsys):
    fill(tmp_path, "greek/1,greek/2,greek/2/more,latin/1")
    assert classes(tmp_path) == {"greek": 3, "latin": 1}
    note = capsys.readouterr().err
    assert all(part in note for part in ("merged", "greek/2, latin/1", "3 a", "`class_depth` to 2"))
    assert classes(tmp_path, class_depth=2) == {"greek/1": 1, "greek/2": 2, "latin/1": 1}


@pytest.mark.parametrize("folders", ["apple,Apple,pear", "apple,apple ,pear"])
def test_near_names_are_refused(folders, tmp_path):
    with pytest.raises(InputError, match="differ only in spaces or letter case") as refusal:
        classes(fill(tmp_path, folders))
    assert all(repr(name) in str(refusal.value) for name in folders.split(",")[:2])


@pytest.fixture
def listed(tmp_path):
    """The labels of a CSV file with some content, by the paths of its images."""
    for name in ("train/0.jpg", "train/1.JPG", "train/é 2.png", "test/t0.jpg"):
        save(tmp_path / name, b"")

    def read(content, name="labels.csv"):
        save(tmp_path / name, content if isinstance(content, bytes) else content.encode())
        pictures = list_labelled(tmp_path / name)
        return {each.path.removeprefix(f"{tmp_path}/"): each.label for each in pictures}

    return read


@pytest.mark.parametrize(
    "content",
    [
        "image,label\ntrain/0.jpg,0\ntrain/1.JPG,1\ntrain/é 2.png,1",
        "\ufeffLabel;Note;IMAGE\r\n0;a,b;train\\0.jpg\r\n;;\r\n1;;train\\1.jpg\r\n1;;é 2\r\n",
        "My labels, 2024\n\nimage\tlabel\n./train/0.jpg\t 0 \n1\t1\n1.JPG\t1\ne\u0301 2\t1\n",
        'sep=,\n"image", "label"\n"0.jpg", "0"\n1.JPG,1\né 2.png,1\nt0.jpg,\n',
        "Title,\n,\nkind,id\n0,0\n1,1\n1,é 2\n",
        ",file,species\n0,0.jpg,0\n1,1.JPG,1\n2,é 2.png,1\n",
        "By Ann, in May, checked\nid,note,label\n0.0,,0\n1.0,dim,1\né 2,,1\n",
        "2024\nfile,kind\n0,0\n1,1\né 2,1\nt0,#N/A\n",
        "0.jpg;0\r1.JPG;1\ré 2.png;1\r",
    ],
)
def test_a_csv_file_as_people_save_it(content, listed):
    assert listed(content) == {"train/0.jpg": "0", "train/1.JPG": "1", "train/é 2.png": "1"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("image,label\n7,a\n0,a\ntest/1.JPG,b", r"line 2: '7' is no.*\n.*line 4: 'test/1.JPG'"),
        ("gone.jpg,c\n0,a\n1,b", "line 1: 'gone.jpg' is no image"),
        ("gone,a\n0,a\n1,b", "line 1: 'gone' is no image"),
        ("row,id,label\n0,1,a\n1,0,b", "just one names images"),
        ("image,label\n0,a\n1,b\ntrain/0.jpg,b", "line 4.*'b', but 'a' in line 2"),
        ("image,label\n0,a\n1,b, c", "line 3.*more cells"),
        ('image,label\n0,a\n1,"b\nt0,c', "quote"),
        ("id,kind,colour\n0,a,b\n1,b,c", "columns image and label"),
        ("image,label\n0,apple\n1,Apple", "'Apple' and 'apple'"),
        ("image,label\n0,1\n1,1.0", "'1' and '1.0'"),
        ("image,label\n0,a\n1,a", "one class"),
        ("image,label\n0,é".encode("cp1252"), "UTF-8"),
        ("", "no header"),
    ],
)
def test_a_csv_file_that_is_refused(content, message, listed):
    with pytest.raises(InputError, match=message):
        listed(content)


def test_an_id_that_fits_two_files_needs_a_folder(listed, tmp_path):
    save(tmp_path / "test" / "0.jpg", b"")
    with pytest.raises(InputError, match=r"could be any of .*test/0\.jpg, .*train/0\.jpg"):
        listed("id,kind\n0,a\n1,b", "mine.csv")
    for name in "labels.csv", "trainLabels.csv":
        assert set(listed("id,kind\n0,a\n1,b", name)) == {"train/0.jpg", "train/1.JPG"}
    assert listed("id,kind\n0,'=a\n1,b", "train.csv") == {"train/0.jpg": "=a", "train/1.JPG": "b"}


def test_a_row_that_is_taken_for_a_heading_is_named(listed, capsys):
    listed("file,kind\ngone,c\n0,a\n1,b")
    assert "line 2 (gone, c)" in capsys.readouterr().err
