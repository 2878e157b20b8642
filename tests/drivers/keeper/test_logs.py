import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from yurt.drivers.keeper.logs import RotatingLog, log_numbers

LIMIT = 100_000


def written(chunks, max_files=1000):
    with tempfile.TemporaryDirectory() as folder:
        for chunk in chunks:  # a restarted task goes on in the same file
            log = RotatingLog(f"{folder}/t.stdout", max_files, LIMIT)
            log.write(chunk)
            log.close()
        return {
            number: Path(f"{folder}/t.stdout.{number}").read_bytes() for number in log_numbers(f"{folder}/t.stdout")
        }


@settings(max_examples=40)
@given(st.lists(st.integers(0, 30_000), min_size=10, max_size=40), st.integers(1000, 70_000))
def test_files_end_with_whole_lines_however_the_output_is_cut_up(lengths, cut):
    output = b"".join(b"x" * length + b"\n" for length in lengths)
    files = written([output[start : start + cut] for start in range(0, len(output), cut)])
    assert b"".join(files.values()) == output
    assert all(len(data) <= LIMIT and data.endswith(b"\n") for data in files.values())


def test_a_line_longer_than_a_file_is_split_and_the_oldest_files_go():
    assert {number: len(data) for number, data in written([b"x" * 350_000], max_files=2).items()} == {
        2: LIMIT,
        3: 50_000,
    }
