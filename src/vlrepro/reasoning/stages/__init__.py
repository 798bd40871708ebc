"""The reasoning pipeline's stages."""

from vlrepro.stages import begin_stage

begin_stage("tokenizers", "torchvision")
