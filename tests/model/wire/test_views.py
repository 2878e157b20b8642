import orjson
from msgspec.structs import replace

from yurt.model.job.spec import Job
from yurt.model.wire import views


def test_a_kept_encoding_is_never_that_of_another_record():
    encodings, job = views.Encodings(), Job(id="a", meta={"padding": "x" * 10_000})
    for version in range(500):  # more than is kept, and the memory of each is free for the next
        for _ in range(2):
            assert orjson.loads(views.dumps(encodings.of(replace(job, version=version))))["Version"] == version
    assert encodings.of(job) is encodings.of(job)


def test_a_list_of_records_is_written_as_each_is_alone():
    jobs = [Job(id="é", payload=b"\0"), Job(id="b")]
    assert views.dumps(jobs) == views.dumps(tuple(jobs)) == b"[" + b",".join(map(views.dumps, jobs)) + b"]"
