"""The options that read the input and select its columns."""

from covey_service.cli.input_data import InputOptions


def test_weight_column_is_read_as_numbers_and_is_not_a_feature(tmp_path):
    (tmp_path / "data.csv").write_text("x,Count\n1.5,2\n2.5,7\n")
    data = InputOptions(str(tmp_path / "data.csv")).load_data(weight_column="count")
    assert (data.column_names, data.weights.tolist()) == (["x"], [2, 7])


def test_coordinates_are_not_scaled(tmp_path):
    (tmp_path / "data.csv").write_text("lat,lon\n1.5,2\n2.5,7\n")
    data = InputOptions(str(tmp_path / "data.csv")).load_data().resolve_scale("haversine", "--eps")
    assert (data.scale, data.scale_note) == ("none", "Coordinates were not scaled; distances are in km.")


def test_file_options_reach_fit_and_predict_and_output_is_not_a_feature(local_cli, tmp_path):
    rows = "".join(f"{low + row},250:{10 + low}\n" for low in (0, 100) for row in (3, 1, 2))
    (tmp_path / "data.txt").write_text("7:7\nx:zone\n" + rows)
    file = (tmp_path / "data.txt", "--delimiter", ":", "--skip-rows", 1, "--header", "--decimal", ",")
    options = ("--categorical", "zone", "-k", 2, "--algorithm", "kmeans")
    fitted = local_cli.run_json("fit", *file, *options, "--name", "zones", "--out", tmp_path / "out.parquet")
    assert fitted["labels"] in ([0, 0, 0, 1, 1, 1], [1, 1, 1, 0, 0, 0])
    assert sorted(center[0] for center in fitted["centers"]) == [2.25, 102.25]
    assert local_cli.run_json("predict", "zones", *file)["labels"] == fitted["labels"]
    refitted = local_cli.run_json("fit", tmp_path / "out.parquet", *options)
    assert (refitted["column_names"], refitted["labels"]) == (["x", "zone"], fitted["labels"])
    assert refitted["left_out"] == {"cluster": "an earlier result"}
