"""Drift: its test against SciPy's, its false alarms, and the command on audit logs and on batches."""

import json
import re
from dataclasses import asdict, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import fisher_exact
from served import Server, package_with

import lungfusion
from lungfusion.datasets.phantom import make_phantom
from lungfusion.findings.record import Record
from lungfusion.monitoring.fields import FIELDS
from lungfusion.monitoring.reference import keep_reference, leave_reference
from lungfusion.monitoring.shifts import find_shifts
from lungfusion.scans.volume_files import write_volume_file
from lungfusion.tables import write_table

START = datetime(2030, 1, 1, tzinfo=UTC)


def records(count, seed=0, **changes):
    """A site with two scanners, whose thickness and noise go with the scanner."""
    rng, made = np.random.default_rng(seed), []
    for place, is_old in enumerate(rng.random(count) < 0.3):
        values = {
            "maker": "Acme" if is_old else "Bolt",
            "kernel": str(rng.choice(["B30", "B45", "B60"])),
            "thickness_mm": 2.5 if is_old else 1.0,
            "noise_hu": round(rng.lognormal(3 - 0.4 * is_old, 0.3), 1),
            "lung_volume_ml": float(round(rng.normal(5000, 1100))),
            "top_probability": rng.beta(0.5, 0.8),
            "findings": int(rng.poisson(1.2)),
        }
        known = {
            "seriesuid": f"1.2.{seed}.{place}",
            "source": "Doe",
            "status": "read",
            "model": "m-1",
            "threshold": 0.5,
        }
        made.append(Record(**known | values | changes))
    return made


def values(rows):
    return {name: [getattr(row, name) for row in rows] for name in FIELDS}


def batch(folder, rows):
    write_table(Path(folder, "scans.csv"), pd.DataFrame(map(asdict, rows)))
    return folder


def audit(folder, rows, first_hour=0, **changes):
    """One scan an hour."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for hour, row in enumerate(rows, first_hour):
        time, entries = START + timedelta(hours=hour), asdict(row)
        line = {"format_version": 1, "time": time.isoformat(), "series": (name := entries.pop("seriesuid"))}
        line["study"] = name.partition("-")[0]
        with Path(folder, f"audit-{time.date()}.jsonl").open("a") as file:
            print(json.dumps(line | entries | changes), file=file)
    return folder


def test_a_shift_has_fishers_p_times_the_number_of_tests():
    nothing = dict.fromkeys(FIELDS, ())
    recent = nothing | {"thickness_mm": [1] * 30 + [5] * 20, "maker": ["a"] * 50, "findings": [0, 1] * 25}
    reference = nothing | {"thickness_mm": [1] * 70 + [2] * 6 + [5] * 4, "maker": ["a"] * 80, "findings": [0, 1] * 40}
    shifts = find_shifts(recent, reference)
    thickness, one_sided = shifts["thickness_mm"], fisher_exact([[20, 30], [4, 76]], "greater").pvalue
    assert (thickness.cut, thickness.recent_share, thickness.reference_share) == (2, 0.4, 0.05)
    assert thickness.p == pytest.approx(one_sided * 2 * 2 * 2), "two sides, two cuts, two fields"
    assert thickness.moved and not shifts["findings"].moved and "maker" not in shifts


def test_a_slight_change_in_very_many_scans_is_not_drift():
    before = records(4000)
    shift = find_shifts(values([replace(row, noise_hu=row.noise_hu * 1.07) for row in before]), values(before))
    assert shift["noise_hu"].p < 0.001 and not shift["noise_hu"].moved


def test_unchanged_scans_seldom_fire():
    drawn = (values(records(50, seed)) for seed in range(400))
    fired = [any(shift.moved for shift in find_shifts(*pair).values()) for pair in zip(drawn, drawn, strict=True)]
    assert len(fired) == 200 and sum(fired) <= 10


@pytest.mark.parametrize("write", [audit, batch])
def test_several_series_of_a_study_count_as_one(write):
    """Of the same 30 records, those of 30 studies are drift, and those of 10 studies may be chance."""
    studies = [replace(row, lung_volume_ml=3000.0 + 400 * place) for place, row in enumerate(records(10, 1))]
    studies[:3] = [replace(row, findings=9) for row in studies[:3]]
    kernels, reference = ("B30", "B45", "B60"), batch("before", records(40))
    series = [
        replace(row, seriesuid=f"{row.seriesuid}-{kernel}", kernel=kernel) for row in studies for kernel in kernels
    ]
    apart = [replace(series[place % 10 * 3 + place // 10], seriesuid=str(place)) for place in range(30)]
    assert lungfusion.drift(write("apart", apart), reference=reference)["moved"] == ["findings"]
    assert lungfusion.drift(write("together", series), reference=reference)["moved"] == []


def test_a_server_is_judged_by_its_last_scans_against_its_models_reference(cli):
    leave_reference(records(100), range(100), Path("package"))
    audit("state", records(120, 1))
    assert cli("drift", "state", "-o", "out").status == 0

    audit("state", records(20, 2, thickness_mm=5.0, maker="<b>$x^$ 機\x1b[2J"), 120)
    audit("state", [Record(seriesuid="x", source="", status="failed", reason="cut short")], 140)
    with Path("state/audit-2030-01-06.jsonl").open("a") as file:
        file.write('{"format_version": 1, "ti')
    said, result = cli("drift", "state", "-o", "out"), json.loads(Path("out/drift.json").read_text())
    assert said.status == 1 and "over 2.5 mm in 40% of recent scans, and in 0% of the reference" in said.out
    assert result["drift"] and result["moved"] == ["maker", "thickness_mm"] and "\x1b" not in said.out
    assert result["recent"] == {
        "model": "m-1",
        "scans": 50,
        "period": ["2030-01-04", "2030-01-06"],
        "skipped": 0,
        "failed": 1,
    }
    page = re.sub(r'base64,[^"]+', "", Path("out/report.html").read_text())  # which spells short words by chance
    assert page.count("<img ") == len(FIELDS) and page.index("Slice thickness") < page.index("Kernel")
    assert "&lt;b&gt;$x" in page and not re.search(r'<script|<b>\$|1\.2\.2|Doe|(href|src)="(?!data:)', page)

    Path("elsewhere").mkdir()
    keep_reference(Path("package"), Path("state"))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir("elsewhere")
        assert lungfusion.drift("../state")["fields"] == result["fields"]


def test_the_copies_of_a_server_are_merged_by_time_and_a_series_counts_once():
    reference = batch("before", records(60))
    audit("copies/a", records(30, 1, noise_hu=90.0))
    audit("copies/b", records(30, 2), 30)
    assert lungfusion.drift("copies", reference=reference, last=30)["moved"] == []
    assert lungfusion.drift("copies", reference=reference)["fields"]["noise_hu"]["recent_share"] >= 0.4
    audit("copies/b", records(30, 1), 60)
    result = lungfusion.drift("copies", reference=reference, last=1000)
    assert result["recent"]["scans"] == 60 and not result["drift"]
    uploads = audit("uploads", records(30, 3), series="same name", study=None)
    assert lungfusion.drift(uploads, reference="copies")["recent"]["scans"] == 30


@pytest.mark.parametrize(
    ("changes", "moved"),
    [
        ({}, ["top_probability", "findings"]),
        ({"threshold": 0.1}, ["top_probability"]),
        ({"model": "m-2"}, []),
        ({"model": "m-2", "noise_hu": 60}, ["noise_hu"]),
        ({"model": "m-2", "maker": "", "kernel": None}, []),
    ],
)
def test_only_what_is_comparable_is_compared(changes, moved):
    state = audit("state", records(50, 1, findings=9, top_probability=0.999), **changes)
    result = lungfusion.drift(state, reference=batch("before", records(60)))
    assert result["moved"] == moved and bool(result["notes"]) == bool(changes.keys() & {"model", "threshold"})


def test_answers_to_supplied_candidates_are_left_out(phantom):
    write_volume_file(Path("chest.nii"), phantom[0])
    phantom[1].assign(seriesuid="chest").to_csv("marks.csv", index=False)
    lungfusion.predict("chest.nii", candidates="marks.csv", output="out")
    fields = lungfusion.drift("out", reference="out")["fields"]
    assert (fields["findings"]["recent"], fields["top_probability"]["recent"], fields["noise_hu"]["recent"]) == (
        0,
        0,
        1,
    )


def test_rounding_is_not_drift_and_few_scans_are_said_to_be_few(cli):
    batch("before", records(15, thickness_mm=0.625, top_probability=0.9))
    batch("after", records(15, thickness_mm=0.6250001, top_probability=np.nextafter(0.9, 1)))
    said = cli("drift", "after", "--reference", "before", "-o", "out")
    assert said.status == 0 and "can go unnoticed" in said.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere", "no such folder"),
        ("failed", "no record of a scan that was read"),
        ("good", "m-1: has no reference here"),
        ("good --reference .", "no record"),
        ("good --reference damaged", "damaged entry"),
        ("good --reference later.json", "upgrade lungfusion"),
        ("text", "line 2 is not a line of the audit log"),
        ("newer", "upgrade lungfusion"),
    ],
)
def test_an_error_is_one_line_and_does_not_look_like_drift(cli, arguments, message):
    batch("good", records(3)), batch("failed", [Record(seriesuid="a", source="a", status="failed")])
    audit("logs/text", records(1)), audit("logs/text", records(1), noise_hu="loud")
    audit("logs/newer", records(1), format_version=2)
    Path("damaged").mkdir(), Path("later.json").write_text('{"format_version": 2}')
    Path("damaged/reference.json").write_text('{"format_version": 1, "model": "m-1", "values": {"noise_hu": ["a"]}}')
    said = cli("drift", *re.sub("^(text|newer)", r"logs/\1", arguments).split(), "-o", "out")
    assert said.status == 2 and message in said.error() and not Path("out").exists()


@pytest.mark.slow
def test_the_detectors_own_records_show_more_noise_and_thicker_slices(cli):
    rng, model = np.random.default_rng(0), package_with(Path("model"))[0]
    for index in range(32):
        scan, name = make_phantom(3, index)[0].upright(), ("before", "same", "noise_hu", "thickness_mm")[index % 4]
        if name == "noise_hu":
            scan = replace(scan, hu=scan.hu + rng.normal(0, 45, scan.hu.shape).astype(np.int16))
        if name == "thickness_mm":
            scan = replace(scan, hu=scan.hu[::3], affine=scan.affine @ np.diag([1, 1, 3, 1]))
        Path("scans", name).mkdir(parents=True, exist_ok=True)
        write_volume_file(Path("scans", name, f"{index}.nii"), scan)
    for name in ("before", "same", "noise_hu"):
        lungfusion.predict(Path("scans", name), model=model, output=name)
    with Server(Path.cwd()).running() as server:
        assert all(server.post(path).ok for path in Path("scans/thickness_mm").iterdir())
    for folder, expected in (("same", []), ("noise_hu", ["noise_hu"]), (server.state, ["thickness_mm"])):
        status = cli("drift", folder, "--reference", "before", "-o", "out").status
        result = json.loads(Path("out/drift.json").read_text())
        assert (status, result["moved"], result["fields"]["findings"]["recent"]) == (len(expected), expected, 8)
