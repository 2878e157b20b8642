from yurt.model.job.spec import Job
from yurt.model.wire import views


def test_a_list_of_records_is_written_as_each_is_alone():
    jobs = [Job(id="é", payload=b"\0"), Job(id="b")]
    assert views.dumps(jobs) == views.dumps(tuple(jobs)) == b"[" + b",".join(map(views.dumps, jobs)) + b"]"
