"""Trains the classifier."""

from collections import Counter
from collections.abc import Sequence

import torch

from vlrepro.config.marks import does_not_affect_results
from vlrepro.engine.distributed import announce
from vlrepro.engine.fit import Job
from vlrepro.engine.memory import Workload
from vlrepro.engine.task import Batch
from vlrepro.errors import UserError
from vlrepro.families.sign.clips import ClipFormat
from vlrepro.families.sign.isolated.data import ClipDataset
from vlrepro.families.sign.isolated.model import ClassifierConfig
from vlrepro.families.sign.isolated.settings import Params
from vlrepro.families.sign.isolated.task import ClassificationTask
from vlrepro.families.sign.poses import Poses
from vlrepro.families.sign.prepared import ClipSplit
from vlrepro.families.sign.skeletons import MEDIAPIPE, find_skeleton
from vlrepro.io.layout import PREPARED
from vlrepro.pipeline.training import Training


def training(params: Params, device: torch.device) -> Training:
    train, valid = ClipSplit(PREPARED, "train"), ClipSplit(PREPARED, "valid")
    require_signs(train.glosses)
    poses = Poses.fitted(train, params.keypoints)
    if params.keypoints.normalise == "body" and not poses.skeleton.shoulders:
        announce("keypoints.shoulders names none, so each clip is normalised by its spread.")
    config = ClassifierConfig(train.form, poses, sorted(set(train.glosses)), params.network)
    datasets = ClipDataset(train, config, params.augment), ClipDataset(valid, config, None)
    task = ClassificationTask(params.network.label_smoothing)
    job = Job(config.build(), task, *datasets, params.train, params.seed)
    return Training(job, config.to_dict(), must_match=("signs",))


def require_signs(labels: Sequence[str]) -> None:
    """Refuse sentences. A sign may have several words, as "thank you", but it has many clips."""
    counts = Counter(labels)
    sentences = [label for label, clips in counts.items() if " " in label and clips == 1]
    if len(sentences) > len(counts) / 2:
        raise UserError(
            f"{len(sentences)} of the {len(counts)} labels have several words and only one "
            f"training clip, such as {sentences[0]!r}. For sentences, run `vlrepro preset "
            "default`. If each is one sign, add clips, or join its words with hyphens."
        )


@does_not_affect_results
def workload(params: Params, processes: int) -> Workload:
    """Describe training for estimates. MediaPipe's skeleton and 2,000 signs stand for the data."""
    form = ClipFormat(find_skeleton(MEDIAPIPE, 553), confidence=1, min_confidence=0)
    poses = Poses(form.skeleton, params.keypoints, habits={})
    config = ClassifierConfig(form, poses, [""] * 2000, params.network)

    def batch(size: int) -> Batch:
        frames = torch.empty(size, params.keypoints.max_frames, len(poses.joints), poses.channels)
        return {"frames": frames, "labels": torch.zeros(size, dtype=torch.long)}

    task = ClassificationTask(params.network.label_smoothing)
    return Workload(model=config.build(), task=task, batch=batch)
