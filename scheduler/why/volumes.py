"""Why volumes keep an allocation from being placed, or from starting."""

from itertools import islice

from yurt.model.allocation import Allocation
from yurt.model.csi import Claim
from yurt.model.job.spec import Group, Job
from yurt.model.text.prose import counted
from yurt.scheduler.claims import next_move
from yurt.scheduler.place.feasibility import Mask
from yurt.scheduler.place.volumes import Volumes, has_own_volumes, slots_to_try
from yurt.scheduler.why.inquiry import Inquiry

_MOST_TOLD = 3


def explain_volumes(inquiry: Inquiry, job: Job, group: Group, nodes: Mask) -> None:
    if not has_own_volumes(group):
        return
    volumes = Volumes(inquiry.state)
    for slot in slots_to_try(inquiry.state, job, group)[:_MOST_TOLD]:
        left = nodes
        for obstacle in volumes.obstacles(job, group, slot):
            if ruled_out := int((left & ~obstacle.allowed).sum()):
                left = left & obstacle.allowed
                inquiry.causes.append(f"Its volumes rule out {counted(ruled_out, 'node')}: {obstacle.reason}.")
                for rival in islice(obstacle.rivals, _MOST_TOLD):
                    _explain_rival(inquiry, rival)
                inquiry.remedies.append(obstacle.remedy)


def _explain_rival(inquiry: Inquiry, claim: Claim) -> None:
    alloc = inquiry.state.allocs.get(claim.alloc_id)
    owner = inquiry.job_name(alloc.job_key) if alloc else "a job that is gone"
    inquiry.causes.append(f"Allocation {claim.alloc_id[:8]} of {owner} has a claim on it.")
    if claim.is_past and inquiry.may_read(claim.namespace):
        _explain_claim(inquiry, claim)


def explain_claims(inquiry: Inquiry, alloc: Allocation) -> None:
    for claim in inquiry.state.claims_by_alloc[alloc.id]:
        _explain_claim(inquiry, claim)


def _explain_claim(inquiry: Inquiry, claim: Claim) -> None:
    subject = f'The {"release" if claim.is_past else "publishing"} of the volume "{claim.volume_id}"'
    if isinstance(move := next_move(inquiry.state, claim), str) and move:
        inquiry.causes.append(f"{subject} waits for {move}.")
        if claim.state == "unpublishing":
            inquiry.remedies.append(
                f"Once you are sure that nothing there uses it, `yurt volume detach {claim.volume_id} "
                f"{claim.node_id[:8]}` stops waiting for that node."
            )
    elif claim.error:
        inquiry.causes.append(f"{subject} has failed so far: {claim.error}")
