"""Training, for estimates of memory. MediaPipe's skeleton and 2,000 signs stand for the data."""

import torch

from vlrepro.engine.memory import Workload
from vlrepro.engine.task import Batch
from vlrepro.families.sign.clips import ClipFormat
from vlrepro.families.sign.isolated.design import Design
from vlrepro.families.sign.isolated.settings import Params
from vlrepro.families.sign.isolated.training import Classification
from vlrepro.families.sign.poses import Poses
from vlrepro.families.sign.skeletons import MEDIAPIPE, find_skeleton

AFFECTS_RESULTS = False


def train(params: Params, processes: int) -> Workload:
    form = ClipFormat(find_skeleton(MEDIAPIPE, 553), 1, 0)
    poses = Poses(form.skeleton, params.keypoints, {})
    design = Design(form, poses, [""] * 2000, params.network)

    def batch(count: int) -> Batch:
        frames = torch.empty(count, params.keypoints.max_frames, len(poses.joints), poses.channels)
        return {"frames": frames, "labels": torch.zeros(count, dtype=torch.long)}

    return Workload(model=design.build(), task=Classification(0.1), batch=batch)
