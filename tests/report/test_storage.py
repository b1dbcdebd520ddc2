import json
import os
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import probmech as pb
from probmech.core.provenance import stamp

LABELS = ["a/b", "$5 or $6", "[x]", "Zürich γ", "_first", r"\frac{"]


@pytest.fixture
def result():
    bounds = np.linspace(0, 0.5, len(LABELS))
    data = {"lower": ("rule", bounds), "upper": ("rule", bounds + 0.01), "status": ("rule", LABELS)}
    return stamp(xr.Dataset(data, {"rule": LABELS}), "sweep", seed=2**70, options={"most": None})


def round_trip(result, folder):
    pb.save(result, folder / "result.nc")
    return pb.load(folder / "result.nc")


def test_a_result_comes_back_identical_and_is_not_changed(result, tmp_path):
    before = result.copy(deep=True)
    loaded = round_trip(result, tmp_path / "new folder")
    xr.testing.assert_identical(loaded, before)
    xr.testing.assert_identical(result, before)
    assert pb.record(loaded)["seed"] == 2**70


def test_plain_xarray_reads_the_file_and_its_record(result, tmp_path):
    pb.save(result, tmp_path / "result.nc")
    raw = xr.load_dataset(tmp_path / "result.nc")
    assert raw.attrs["probmech_format"] == 1
    assert json.loads(raw.attrs["probmech"])["versions"]["numpy"] == np.__version__
    assert list(raw.rule.values) == LABELS


def test_names_and_attributes_that_netcdf_refuses_survive(tmp_path):
    attrs = {"flag": True, "none": None, "nested": {"a": [1, "b"]}, "one": ["a"], "n": 3}
    own = xr.Dataset(
        {"scope/site 100%2F": ("a/b", [1.0, 2.0], {"exact": False})},
        {"my label": ("a/b", ["x", "y"])},
        attrs,
    )
    loaded = round_trip(own, tmp_path)
    assert "jax" in pb.record(loaded)["versions"]
    del loaded.attrs["probmech"]
    xr.testing.assert_identical(loaded, own)


def test_a_stacked_result_keeps_its_labels(tmp_path):
    grid = xr.Dataset({"x": (("a", "b"), [[1, 2], [3, 4]])}, {"a": [0, 1], "b": ["p", "q"]})
    loaded = round_trip(grid.stack(point=["a", "b"]), tmp_path)
    xr.testing.assert_equal(loaded.set_index(point=["a", "b"]).unstack(), grid)


def test_a_tree_comes_back_as_a_tree(result, tmp_path):
    posterior = xr.Dataset({"gamma": (("chain", "draw"), np.ones((2, 3)))}, attrs={"tuned": True})
    tree = xr.DataTree.from_dict(
        {"/": stamp(xr.Dataset(), "fit"), "posterior": posterior, "a/b": result}
    )
    xr.testing.assert_identical(round_trip(tree, tmp_path), tree)


def test_longer_text_is_not_cut_when_a_loaded_result_is_saved_again(tmp_path):
    loaded = round_trip(xr.Dataset({"status": ("n", ["holds"])}), tmp_path)
    both = xr.concat([loaded, xr.Dataset({"status": ("n", ["fails_at_zero"])})], "n")
    assert list(round_trip(both, tmp_path).status.values) == ["holds", "fails_at_zero"]


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.lists(st.text(st.characters(exclude_categories=["Cs", "Cc"])), min_size=1, unique=True))
def test_any_labels_survive(tmp_path_factory, labels):
    own = xr.Dataset({"x": ("name", np.arange(len(labels)))}, {"name": labels})
    assert list(round_trip(own, tmp_path_factory.mktemp("labels")).name.values) == labels


def test_data_that_cannot_be_saved_leaves_the_old_file_whole(result, tmp_path):
    pb.save(result, tmp_path / "result.nc")
    with pytest.raises(ValueError, match="only numbers or only text"):
        pb.save(result.assign(odd=("n", np.array([{}, 1]))), tmp_path / "result.nc")
    xr.testing.assert_identical(pb.load(tmp_path / "result.nc"), result)


def test_a_full_disk_leaves_the_old_file_whole_and_no_litter(result, tmp_path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    pb.save(result, tmp_path / "result.nc")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        pb.save(result.isel(rule=[0]), tmp_path / "result.nc")
    xr.testing.assert_identical(pb.load(tmp_path / "result.nc"), result)
    assert os.listdir(tmp_path) == ["result.nc"]


@pytest.mark.parametrize("share", [0, 0.0005, 0.01, 0.5, 0.999])
def test_a_truncated_file_is_named_as_such(result, tmp_path, share):
    path = tmp_path / "result.nc"
    pb.save(result, path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match=r"result\.nc is truncated or damaged"):
        pb.load(path)


def test_foreign_newer_and_missing_files_are_told_apart(result, tmp_path):
    path = tmp_path / "file.nc"
    with pytest.raises(FileNotFoundError):
        pb.load(path)
    path.write_text("lower,upper\n0,1\n")
    with pytest.raises(ValueError, match="not a netCDF-4 file"):
        pb.load(path)
    xr.Dataset({"rain": 1.0}).to_netcdf(path)
    with pytest.raises(ValueError, match=r"pb\.save did not write it"):
        pb.load(path)
    result.assign_attrs(probmech_format=2).to_netcdf(path)
    with pytest.raises(ValueError, match=r"version 2.*Upgrade"):
        pb.load(path)


def test_swapped_arguments_and_folders_are_refused(result, tmp_path):
    with pytest.raises(TypeError, match="first argument"):
        pb.save("result.nc", result)
    with pytest.raises(IsADirectoryError, match="name of a file"):
        pb.save(result, tmp_path)


def test_a_file_of_format_version_1_still_loads_reads_and_draws():
    """Never regenerate this file: it stands for those that users have."""
    result = pb.load(Path(__file__).with_name("format_1.nc"))
    assert result.lower <= 15 / 46 <= result.upper < result.lower + 1e-6
    assert pb.record(result)["versions"]["probmech"] == "0.1.0"
    assert "agent 0, type 1 -> 0" in pb.summary(result)
    assert pb.plot(result).axes[0].lines
