"""The `scaling` blocks of jobs, as the policies that an autoscaler reads."""

import hashlib
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

from yurt.model.job.spec import Job
from yurt.model.record import Record


class ScalingPolicy(Record, frozen=True, kw_only=True):
    id: str
    namespace: str
    type: str
    enabled: bool
    min: int
    max: int
    policy: dict[str, Any]
    target: dict[str, str]
    create_index: int
    modify_index: int


def scaling_policies(jobs: Iterable[Job]) -> Iterator[ScalingPolicy]:
    """They are not stored. An ID stays the same as long as its job and group exist."""
    for job in jobs:
        for group, block in ((each, each.scaling) for each in job.groups if each.scaling and not job.stop):
            digest = hashlib.sha256(repr((*job.key, job.create_index, group.name)).encode()).digest()
            yield ScalingPolicy(
                id=str(uuid.UUID(bytes=digest[:16])),
                namespace=job.namespace,
                type=block.type,
                enabled=block.enabled,
                min=block.min or 0,
                max=block.max or 0,
                policy=block.policy,
                target={"Namespace": job.namespace, "Job": job.id, "Group": group.name},
                create_index=job.create_index,
                modify_index=job.job_modify_index,
            )
