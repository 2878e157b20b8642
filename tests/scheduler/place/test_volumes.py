"""Volumes in the scheduler and the plan applier, driven by hand."""

import pytest

from yurt.actors.rpc.link import AllocReport
from yurt.actors.server.commands.allocations import RecordReports
from yurt.actors.server.commands.evaluations import ApplyPlan
from yurt.actors.server.commands.jobs import RegisterJob
from yurt.actors.server.commands.volumes import MoveClaim, RegisterVolume, WantVolumes
from yurt.model.csi import ATTACHES, Capability, CsiVolume, Instance, Topology
from yurt.model.errors import Forbidden, InvalidFields
from yurt.model.node import HostVolume
from yurt.scheduler.outcome import may_yet_run
from yurt.scheduler.place.blocked import might_fit

from support import World, job, mock

WRITER = Capability("single-node-writer", "file-system")


def using(source="disk", **fields):
    volume = {"Type": "csi", "Source": source, "AccessMode": WRITER.access_mode, "AttachmentMode": "file-system"}
    return {"Volumes": {"data": volume | fields}}


def probed(world, job_id, node_id, **found):
    [alloc] = world.allocs(job_id, node_id=node_id)
    instance = Instance(plugin_id="", alloc_id="", task="main", node_id="", type="", external_node_id=node_id, **found)
    world.do(
        RecordReports(
            node_id, [AllocReport(id=alloc.id, client_status="running", task_states={}, instances=(instance,))]
        )
    )


def register(world, name="disk", **fields):
    fields = {"external_id": name} | fields
    world.do(
        RegisterVolume(CsiVolume(id=name, namespace="default", plugin_id="store", capabilities=[WRITER], **fields))
    )


def reasons(evaluation):
    return evaluation.failed_tg_allocs["work"].constraint_filtered


@pytest.fixture
def world():
    world = World("a", "b")
    world.submit("system", mock(CSIPluginConfig={"ID": "store", "Type": "node"}), ID="plugin")
    for name in "ab":
        probed(world, "plugin", name, topology=Topology({"zone": name, "region": "north"}), max_volumes=2)
    register(world)
    return world


def test_the_applier_refuses_a_second_writer_that_was_planned_at_the_same_time(world):
    receipts = [world.do(RegisterJob(job=job("service", group=using(), ID=name))) for name in ("one", "two")]
    plans = [world.plan(world.state.evals[each.eval_id]) for each in receipts]
    assert [world.do(ApplyPlan(plan)) for plan in plans] == [
        None,
        "CSI volume disk has exhausted its available writer claims",
    ]


def test_two_names_for_one_storage_share_its_one_writer(world):
    register(world, "alias", external_id="disk")
    world.submit("service", group=using())
    assert reasons(world.submit("service", group=using("alias"), ID="second")) == {
        "CSI volume alias has exhausted its available writer claims": 2
    }


def test_an_unhealthy_plugin_repels_new_work_and_stops_nothing(world):
    probed(world, "plugin", "a", problem="it is ill")
    world.submit("service", group=using())
    [placed] = world.live()
    probed(world, "plugin", "b", problem="it is ill")
    world.submit("service", group=using(), Priority=60)
    assert (placed.node_id, [each.id for each in world.live()]) == ("b", [placed.id])


def test_a_controller_is_needed_until_it_has_said_that_it_attaches_nothing(world):
    world.submit("service", mock(CSIPluginConfig={"ID": "store", "Type": "controller"}), ID="controller")
    assert reasons(world.submit("service", group=using())) == {"CSI plugin store has no healthy controller": 2}
    for capabilities, placed in (((ATTACHES,), 0), ((), 1)):
        for problem in ("", "it is ill"):
            probed(
                world,
                "controller",
                world.live("controller")[0].node_id,
                controller_capabilities=capabilities,
                problem=problem,
            )
        world.run(blocked_too=True)
        assert len(world.live()) == placed


def test_topology_and_the_most_volumes_on_a_node(world):
    for slot in range(3):
        register(world, f"disk[{slot}]", topologies=[Topology({"zone": "b"})])
    evaluation = world.submit("service", count=3, group=using(PerAlloc=True))
    assert (world.nodes_of(), reasons(evaluation)) == (
        "bb",
        {"CSI volume disk[2] is in another topology": 1, "CSI plugin store has the maximum number of volumes": 1},
    )


def test_a_job_may_yet_run_behind_a_claim_but_not_without_its_volume(world):
    world.submit("batch", group=using(), ID="first")
    for name, source in (("second", "disk"), ("third", "none")):
        world.submit("batch", group=using(source), ID=name)
    blocked = [each for each in world.state.evals if each.status == "blocked"]
    assert [might_fit(world.state, world.feasibility, each) for each in blocked] == [False, False]
    assert [may_yet_run(world.state, world.feasibility, each) for each in blocked] == [True, False]


def test_a_mode_that_the_volume_lacks_is_named(world):
    evaluation = world.submit("service", group=using(AttachmentMode="block-device"))
    assert reasons(evaluation) == {"CSI volume disk does not offer single-node-writer access as a block-device": 2}


def test_a_volume_is_published_again_after_a_reboot_and_only_for_its_own_node(world):
    world.submit("service", group=using())
    [alloc] = world.live()
    world.do(WantVolumes(alloc.node_id, alloc.id, "first"))
    world.do(MoveClaim(*world.state.claims, "published", {"path": "/somewhere"}))
    for boot_id, expected in (("first", "published"), ("second", "attaching")):
        world.do(WantVolumes(alloc.node_id, alloc.id, boot_id))
        assert [each.state for each in world.state.claims] == [expected]
    with pytest.raises(Forbidden):
        world.do(WantVolumes("another", alloc.id, "third"))


def test_per_alloc_works_for_host_volumes_too():
    world = World()
    for name, source in (("a", "disk[1]"), ("b", "disk[0]")):
        world.add_node(name, host_volumes={source: HostVolume(path="/x")})
    evaluation = world.submit("service", count=3, group={"Volumes": {"v": {"Source": "disk", "PerAlloc": True}}})
    assert ({each.slot: each.node_id for each in world.live()}, reasons(evaluation)) == (
        {0: "b", 1: "a"},
        {"missing host volume disk[2]": 2},
    )


@pytest.mark.parametrize(
    ("kind", "task", "group", "complaint"),
    [
        ("service", {}, using(AccessMode=""), "needs an access_mode"),
        ("service", {}, using(AttachmentMode="filesystem"), 'did you mean "file-system"'),
        ("service", {}, using(AttachmentMode="block-device", MountOptions={"FSType": "xfs"}), "takes no mount_options"),
        ("system", {}, using(PerAlloc=True), "per_alloc cannot be used"),
        ("service", {"CSIPluginConfig": {"Type": "node"}}, {}, "needs an id"),
        ("service", {"CSIPluginConfig": {"ID": "store", "Type": "nodes"}}, {}, "unknown type of CSI plugin"),
    ],
)
def test_mistakes_in_a_job(kind, task, group, complaint):
    with pytest.raises(InvalidFields, match=complaint):
        job(kind, mock(**task), group=group)
