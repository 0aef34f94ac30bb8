"""The mixture and weights commands."""

from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, stats

import vbcore
from tests.cli.helpers import records, write_rows

LIKELIHOODS = "fair,bent,n\n0.9,0.2,7\n0.1,0.8,3\n"


@pytest.fixture
def birds(tmp_path):
    """Two clusters so far apart that the fit is each one's own mean and deviation."""
    rng = np.random.default_rng(0)
    values = np.r_[rng.normal(0, 1, (120, 2)), rng.normal(30, 2, (80, 2))].round(3)
    kinds = ["tit"] * 120 + ["crow"] * 60 + ["jay"] * 20
    rows = [[f"b{i}", *row, kinds[i]] for i, row in enumerate(values.tolist())]
    write_rows(tmp_path / "birds.csv", [["ring", "wing", "mass", "kind"], *rows])
    return values


def test_a_mixture_finds_the_clusters_and_their_moments(run, birds):
    facts = run("mixture", "birds.csv", "--json", "-o", "out").json
    assert (facts["n_components"], facts["columns"]) == (2, ["wing", "mass"])
    expected = 0
    for found, part in zip(
        records(Path("out/components.csv")), np.split(birds, [120]), strict=True
    ):
        assert float(found["weight"]) == pytest.approx(len(part) / 200)
        assert float(found["mean mass"]) == pytest.approx(part[:, 1].mean())
        assert float(found["sd wing"]) == pytest.approx(part[:, 0].std())
        normal = stats.multivariate_normal(part.mean(axis=0), np.cov(part.T, bias=True))
        expected += (normal.logpdf(part) + np.log(len(part) / 200)).sum()
    assert facts["log_likelihood"] == pytest.approx(expected)
    rows = records(Path("out/rows.csv"))
    assert [row["id"] for row in rows] == [f"b{i}" for i in range(200)]
    assert [row["top_component"] for row in rows] == ["1"] * 120 + ["2"] * 80
    assert sum(float(row["log_density"]) for row in rows) == pytest.approx(expected)


def test_auto_goes_on_while_larger_sizes_win(run):
    values = np.random.default_rng(0).normal(size=800) + 20 * (np.arange(800) % 8)
    np.savetxt("a.csv", values, header="x", comments="")
    selection = run("mixture", "a.csv", "--json", "--restarts=2").json["selection"]
    assert selection["best"] == 8
    assert [row["n_components"] for row in selection["candidates"]] == [*range(1, 9), 10, 12]


@pytest.mark.parametrize("covariance", ["tied", "diag", "spherical"])
def test_each_covariance_type_reports_its_deviations(run, birds, covariance):
    facts = run("mixture", "birds.csv", "-k2", "--covariance", covariance, "--json").json
    first, second = birds[:120].var(axis=0), birds[120:].var(axis=0)
    expected = {"tied": 0.6 * first[1] + 0.4 * second[1], "diag": second[1]}
    variance = expected.get(covariance, second.mean())
    assert facts["components"][1]["sd mass"] == pytest.approx(variance**0.5)


def test_variational_bayes_reports_a_bound(run, birds):
    facts = run("mixture", "birds.csv", "-k1:3", "--method=vb", "--json").json
    assert (facts["selection"]["criterion"], facts["n_components"]) == ("bound", 2)
    assert "log_likelihood" not in facts
    assert facts["lower_bound"] < 0


def test_a_saved_mixture_matches_columns_by_name(run, fails, birds):
    facts = run("mixture", "birds.csv", "-k2", "--family=kind=categorical", "-oout", "--json").json
    assert facts["components"][1]["P(kind = jay)"] == pytest.approx(0.25)
    assert list(vbcore.load("out/model.vbcore").feature_names_in_) == ["wing", "mass", "kind"]
    rows = [line.split(",") for line in Path("birds.csv").read_text().splitlines()]
    write_rows("new.csv", [[ring, kind, mass, wing] for ring, wing, mass, kind in rows])
    assert run("apply", "out", "new.csv").out == Path("out/rows.csv").read_text()

    Path("new.csv").write_text("wing,mass,kind\n1,1,tit\n\n1,1,owl\n")
    assert fails("apply", "out", "new.csv").startswith("new.csv, line 4: the table holds 'owl'")
    Path("new.csv").write_text("wing,kind\n1,tit\n")
    assert "no column 'mass'" in fails("apply", "out", "new.csv")


def test_a_table_of_words_alone_gives_latent_classes(run):
    answers = [["yes", "red", "tea"]] * 6 + [["no", "blue", ""]] * 3 + [["no", "blue", "milk"]]
    rows = [[f"p{i}", *row] for i, row in enumerate(answers)]
    write_rows("a.csv", [["id", "q1", "q2", "q3"], *rows])
    facts = run("mixture", "a.csv", "--family=categorical", "-k2", "--json").json
    assert facts["columns"] == ["q1", "q2", "q3"]
    assert facts["log_likelihood"] == pytest.approx(6 * np.log(0.6) + 4 * np.log(0.4), abs=1e-4)


def test_labels_are_normalised_and_near_twins_are_a_warning(run):
    labels = ["café", "cafe\u0301 ", "tea", "Tea.", "NA"]
    write_rows("a.csv", [["x", "blank", "drink"], *([i, "", x] for i, x in enumerate(labels))])
    facts = run("mixture", "a.csv", "-k1", "--family=drink=categorical", "--json").json
    assert facts["components"][0]["P(drink = café)"] == pytest.approx(0.5)
    assert facts["warnings"] == [
        "Column 'drink' holds 'Tea.' and 'tea', which count as two labels."
    ]
    assert facts["notes"] == ["Empty columns were left out: 'blank'."]


def test_a_weight_counts_as_copies_and_columns_can_be_picked(run):
    Path("a.csv").write_text("x;other;count\n1;0,5;3\n4;0,5;1\n")
    assert "--weight-column" in run("mixture", "a.csv", "-k1").err
    flags = ["--family=poisson", "--columns=1", "--weight-column=count", "--json"]
    facts = run("mixture", "a.csv", "-k1", *flags).json
    assert facts["log_likelihood"] == pytest.approx(stats.poisson(1.75).logpmf([1, 1, 1, 4]).sum())


@pytest.mark.parametrize(
    ("text", "command", "expected"),
    [
        ("x,y\n1,2\n\n3,0.5\n", "mixture --family=poisson", "line 4: the table holds 0.5 in"),
        ("x,w\n1,2\n3,-1\n", "mixture --weight-column=w", "line 3: the weight is -1"),
        ("x,w\n1,0\n3,0\n", "mixture --weight-column=w", "every weight is 0"),
        ("w\n1\n3\n", "mixture --weight-column=w", "no column is left"),
        ("x,y\n1,\n3,\n", "mixture --columns=x,y", "Column 'y' has no values"),
        ('x\n"1,234"\n"2,345"\n', "mixture", "--decimal"),
        ("x,y\n1,2\n3,4\n", "mixture --columns=z", "line 1: there is no column 'z'"),
        ("a,b\n1,2\n0,0\n", "weights", "line 3: the row is all zero"),
        ("a,b\n1,2\n1,-2\n", "weights", "line 3: the likelihood in column 'b' is negative"),
        ("a,b\n1,2\n1,\n", "weights --log", "line 3: the likelihood in column 'b' is missing"),
        ("a,b\n1,2\n1,3\n", "weights --weight-file=a.csv", "expected one column of 2 weights"),
        ("a,b\n1,2\n1,3\n", "weights --alpha=1,2,3", "2 components"),
    ],
)  # fmt: skip
def test_a_bad_table_is_named_by_line_and_column(fails, text, command, expected):
    Path("a.csv").write_text(text)
    message = fails(*command.split(), "a.csv")
    assert message.startswith("a.csv")
    assert expected in message


def test_weights_are_maximised_and_integrated(run):
    Path("a.csv").write_text(LIKELIHOODS)
    flags = ["a.csv", "--weight-column=n", "--alpha=2,1", "--json", "--tol=1e-9"]
    exact = run("weights", *flags, "--method=exact", "-o", "weights.csv").json

    def integrand(w):
        return 2 * w * (0.2 + 0.7 * w) ** 7 * (0.8 - 0.7 * w) ** 3

    area = integrate.quad(integrand, 0, 1)[0]
    mean = integrate.quad(lambda w: w * integrand(w), 0, 1)[0] / area
    assert exact["evidence"]["log_evidence"] == pytest.approx(np.log(area))
    assert exact["fit"]["log_likelihood"] == pytest.approx(7 * np.log(0.7) + 3 * np.log(0.3))
    fair, bent = records(Path("weights.csv"))
    assert (fair["component"], bent["component"]) == ("fair", "bent")
    assert float(fair["weight"]) == pytest.approx(5 / 7)
    assert float(fair["low"]) < float(fair["posterior_mean"]) == pytest.approx(mean)

    bound = run("weights", *flags).json["evidence"]
    assert bound["kind"] == "lower_bound"
    assert np.log(area) - 0.05 < bound["log_evidence"] <= np.log(area)


def test_log_likelihoods_and_a_weight_file_give_the_same_result(run):
    Path("a.csv").write_text(LIKELIHOODS)
    write_rows("logs.csv", [["fair", "bent"], *np.log([[0.9, 0.2], [0.1, 0.8]]).tolist()])
    Path("n.csv").write_text("7\n3\n")
    plain = run("weights", "a.csv", "--weight-column=3").out.splitlines()
    logs = run("weights", "logs.csv", "--log", "--weight-file=n.csv").out.splitlines()
    assert logs[1:] == plain[1:]
    assert "-6.8536" in plain[1]


def test_sampling_gives_a_standard_error(run):
    Path("a.csv").write_text(LIKELIHOODS)
    flags = ["--weight-column=n", "--method=sampling", "--particles=512", "--fit-method=em"]
    assert "estimate with standard error" in run("weights", "a.csv", *flags).out


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("faithful.csv", -1130.26396),
        ("deaths.csv --family poisson --weight-column days", -1989.946),
        ("carcinoma.csv --family categorical", -293.705),
    ],
)
def test_published_fits_are_chosen_unaided(run, data_dir, arguments, expected):
    name, *flags = arguments.split()
    facts = run("mixture", data_dir / "tables" / name, *flags, "--json").json
    assert facts["log_likelihood"] == pytest.approx(expected, abs=1e-3)
