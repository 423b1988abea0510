import csv
import json
from pathlib import Path

import numpy
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import sweep
from sweep.results.disk import files
from sweep.results.merge import merge_rounds
from sweep.results.quality import load_warnings, sample_warnings
from sweep.results.result import Place, Result
from sweep.results.stats import Stats, relative_interval

GIB = 2**30


def result(seq_len=10, times=(1.0, 2.0, 6.0), peaks=(GIB, 3 * GIB), name="m", **changes):
    fields = {
        "status": "ok",
        "curve": Place(name, "seq_len", seq_len, index=seq_len),
        "config": {"seq_len": seq_len, "batch_size": 1},
        "time_s": Stats.of(times) if times else None,
        "peak_memory_bytes": Stats.of(peaks) if peaks else None,
        "memory_method": "separate_passes" if peaks else None,
    }
    return Result(**fields | changes)


OOM = result(20, None, None, status="oom", cause="allocation", reason="no room")


@given(st.lists(st.floats(1e-6, 1e3), min_size=2, max_size=40))
def test_statistics_agree_with_numpy(samples):
    stats = Stats.of(samples)
    assert stats.samples == tuple(samples)
    assert (stats.n, stats.min, stats.max) == (len(samples), min(samples), max(samples))
    assert stats.mean == pytest.approx(numpy.mean(samples))
    assert stats.median == pytest.approx(numpy.median(samples))
    assert stats.std == pytest.approx(numpy.std(samples, ddof=1), abs=1e-9)


@pytest.mark.parametrize(("n", "present"), [(28, []), (29, [90]), (298, [90]), (299, [90, 99])])
def test_percentiles_need_enough_samples(n, present):
    samples = numpy.random.default_rng(0).random(n).tolist()
    summary = Stats.of(samples).summary()
    assert {k: v for k, v in summary.items() if k[0] == "p"} == pytest.approx(
        {f"p{percent}": numpy.percentile(samples, percent) for percent in present}
    )


@pytest.mark.parametrize("n", [5, 10, 100])
def test_interval_is_students(n):
    samples = (1 + numpy.random.default_rng(n).random(n)).tolist()
    half = scipy.stats.t.ppf(0.975, n - 1) * scipy.stats.sem(samples)
    assert relative_interval(samples) == pytest.approx(half / numpy.mean(samples), rel=0.01)


def test_what_was_not_measured_is_absent(tmp_path):
    record = json.loads(files.write_result(OOM, tmp_path).read_text())
    assert not {"time_s", "peak_memory_bytes", "memory_parts_bytes", "build_s"} & set(record)
    assert OOM.metrics() == {}
    assert "std" not in result(times=[1.0]).to_dict()["time_s"]


def test_results_come_back_from_disk_in_order(tmp_path):
    saved = [result(5), result(10), OOM]
    for each in saved:
        files.write_result(each, tmp_path / f"seq_len={each.curve.x_value}")
    files.write_result(OOM, tmp_path / "mlartifacts/1")
    results = sweep.load(tmp_path)
    assert results == saved
    frame = results.to_pandas()
    assert frame["time_s.mean"].tolist()[:2] == [3.0, 3.0]
    assert frame["time_s.mean"].isna().tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("{", "not a readable result"),
        ("[]", "not a readable result"),
        ('{"format_version": 99, "status": "ok"}', "Upgrade sweep"),
    ],
)
def test_unreadable_result_is_named(content, said):
    Path("result.json").write_text(content)
    with pytest.raises(sweep.SweepError, match=said):
        sweep.load("result.json")


def test_speechbrain_files_have_their_format_and_true_deviations(tmp_path):
    files.write_speechbrain_csvs([result(), OOM], tmp_path)
    header, *rows = (tmp_path / "memory_test.csv").read_text().splitlines()
    assert header == (
        "Time,Duration,Memory,Memory (GiB), Std Duration, Std Memory, Min Duration,"
        " Max Duration, Min Memory (GiB), Max Memory (GiB)"
    )
    assert [[float(cell) for cell in row.split(",")] for row in rows] == [
        pytest.approx([10, 3, 2 * GIB, 2, 7**0.5, 2**0.5 * GIB, 1, 6, 1, 3])
    ]
    assert (tmp_path / "memory_runs.csv").read_text().splitlines() == [
        "Time,Duration,Memory",
        *(f"10,{time},{3 * GIB}" for time in (1.0, 2.0, 6.0)),
    ]
    assert "largest peak" in (tmp_path / "README.txt").read_text()


def test_counted_peaks_pair_with_their_own_repeats():
    assert result(peaks=(7, 8, 9), memory_method="timed_repeats").paired_peaks() == [7, 8, 9]


def test_csv_keeps_text_as_text_and_gaps_empty(tmp_path):
    files.write_results_csv(sweep.Results([OOM, result(name="=1+1")]), tmp_path)
    failed, good = csv.DictReader((tmp_path / "results.csv").read_text().splitlines())
    assert (good["curve"], good["time_s.median"]) == ("'=1+1", "2.0")
    assert (failed["status"], failed["time_s.median"]) == ("oom", "")


def test_new_folders_never_collide_or_escape(tmp_path):
    made = [files.new_folder(tmp_path, name) for name in ("a b", "a/b", "../a b")]
    assert [folder.relative_to(tmp_path).as_posix() for folder in made] == ["a_b", "a_b-2", "a_b-3"]


def test_rule_10_doubtful_samples_are_flagged():
    steady = [1.0, 1.01, 0.99, 1.0, 1.02, 0.98, 1.0, 1.01, 0.99, 1.0]
    assert sample_warnings(Stats.of(steady)) == []
    (drift,) = sample_warnings(Stats.of([1 + 0.02 * n for n in range(10)]))
    assert "drift" in drift and "10% slower" in drift
    (spread,) = sample_warnings(Stats.of([1.0, 2.0] * 5))
    assert "spread widely" in spread
    assert load_warnings(0.01) == load_warnings(None) == []
    assert "50%" in load_warnings(0.5)[0]


@pytest.mark.parametrize(
    ("status", "reason", "cause"),
    [
        ("oom", "OutOfMemoryError: The step needs more than hardware.memory_limit", "memory_limit"),
        ("oom", "RuntimeError: can't allocate memory", "allocation"),
        ("skipped", "seq_len=2 ran out of memory, and this point is larger.", "after_oom"),
        ("error", "The worker was killed by signal 9 (Killed).", "signal"),
    ],
)
def test_a_file_of_the_first_release_gains_its_cause_and_its_swept_keys(status, reason, cause):
    place = {"name": "a b=c seed=1 data.path=my clips (predicted)", "x": "seq_len", "x_value": 3}
    record = {
        "format_version": 1,
        "status": status,
        "reason": reason,
        "curve": place | {"index": 0},
    }
    Path("result.json").write_text(json.dumps(record | {"config": {"model": {"label": "a b=c"}}}))
    (read,) = sweep.load("result.json")
    assert (read.cause, read.curve.swept) == (cause, {"seed": "1", "data.path": "my clips"})


def test_rounds_keep_the_highest_of_what_is_not_pooled():
    rounds = [
        result(peak_reserved_bytes=n, process_peak_rss_bytes=n, environment={"finished": ""})
        for n in (1, 3, 2)
    ]
    merged = merge_rounds(rounds)
    assert (merged.peak_reserved_bytes, merged.process_peak_rss_bytes) == (3, 3)
