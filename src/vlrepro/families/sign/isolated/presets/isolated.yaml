# Isolated signs. Edit a value and run `dvc repro`: only the stages that use it run again.
# `vlrepro preset NAME` rewrites this file. VLREPRO_DEVICE and VLREPRO_PROCESSES choose the hardware.

seed: 0  # initial weights, data order, augmentation and dropout

data:
  source: generated-signer  # or a folder: with train.jsonl or train.csv, a folder for each sign, or MSKA's pickles
  credit: null  # the authors and licence of your own data, for the model and its card
  encoding: null  # of files that are not Unicode, such as cp1252 from a Western Excel
  skeleton: auto  # by the number of joints; or coco-wholebody, mediapipe-holistic, kinect, kinect-head-first, other
  third_channel: auto  # or confidence, depth, ignore
  min_confidence: 0.0  # a point at or below this is missing, and is filled in
  upper_case: false  # true merges glosses that differ in case
  limit: null  # use only the first so many clips of each split
  max_rejected_share: 0.05  # of the clips; more that cannot be used stop the run
  split_seed: 0  # apart from `seed`, so that a new seed keeps the same held-out clips
  valid_share: 0.1  # of the training clips; used only if there is no validation split
  test_share: 0.2  # likewise, if there is no test split
  split_by: auto  # what those shares are of: clip, signer, or auto for signers wherever they are named

# For the source generated-signer. No person is in two splits.
signer:
  train: 1080  # clips
  valid: 72
  test: 180
  clips_per_person: 36

keypoints:
  streams: null  # the joints to read: null for the skeleton's own, or such as {arms: [0, 5-25]}
  # body: by the shoulders, or else the clip's spread. frame: by the video's size.
  # signer: each joint by its mean and deviation in that signer's training clips.
  normalise: body
  frame: null  # [width, height], for frame
  anchor: null  # a joint, such as the nose, whose place is first taken from all others
  motion: true  # each joint's velocity as a further input
  bones: true  # and its offset from its parent; or your skeleton's own, such as [[1, 2], [2, 4]]
  max_frames: 48  # every clip is resampled to so many
  shoulders: null  # two joints, such as [2, 3], for a skeleton that is not known

augment:
  trim: 0.1  # at most this share of a clip is cut from each end
  warp: 0.3  # how far its pace drifts
  rotation: 10.0  # at most, in degrees, for half of the clips
  stretch: 0.1  # at most, along each axis
  shift: 0.03  # a deviation, in normalised units
  shear: 0.12  # the deviation of a random linear map, which also turns the body in depth
  joint_shift: 0.08  # the deviation of each joint's own shift, as for another build

network:
  width: 96
  strides: [2, 1, 2, 1, 2]  # of each convolution in time
  kernel: 3
  members: 3  # of the ensemble
  dropout: 0.2
  label_smoothing: 0.1
  custom: null  # your function that changes or replaces it, such as {function: custom.networks.mine}

train:
  steps: 1500  # optimiser updates
  epochs: null  # passes over the clips; if set, this decides the number of steps instead
  batch_size: 48  # clips in one update, over all processes
  accumulation: 1  # parts of each process's share; saves memory
  optimizer: muon  # adam, adamw, muon, adafactor or {function: custom.MODULE.NAME}
  learning_rate: 0.005  # at its peak, whatever the batch size
  weight_decay: 0.1  # on weight matrices only; adam adds it to every weight's gradient
  adam_beta2: 0.99  # how slowly Adam's second moment forgets
  adam_epsilon: 0.00000001  # added to that moment's root
  warmup_steps: 30  # of linear rise
  decay: linear  # linear, cosine or {function: custom.MODULE.NAME}
  decay_share: 0.5  # the last share of the steps, over which the rate falls
  clip_norm: 10.0  # of the gradient; null for no clipping
  averaging_power: 16  # of the weights' EMA: higher forgets sooner; null for no EMA
  mixed_precision: false  # bfloat16 where the processor has it, and float16 on GPUs without; never for scores
  compile: false  # torch.compile; it needs a C++ compiler
  deterministic: true  # on CUDA, false allows faster kernels whose results vary
  gradient_checkpointing: false  # this network is too small to need it
  sharded: false  # true shares the weights, their EMA and the optimiser's state out among processes
  log_every_steps: 50  # each interval also fires at the last step
  validate_every_steps: 500
  validations_per_epoch: null  # if set, this decides that interval instead
  validation_examples: null  # clips; null for all
  checkpoint_every_steps: 500
  keep_checkpoints: 2  # the newest; the best, and the last before the decay, are kept as well
  log_checkpoints: true  # copy the kept ones to MLflow at the end
  final_weights: last  # or best, by validation accuracy
  init_from: null  # a trained models/ folder with the same signs, to start from
  extra_losses: {}  # your own terms, such as {smooth: {function: custom.losses.smooth, weight: 0.1}}

evaluate:
  split: test  # valid while you choose settings, test to report
  extra_metrics: {}  # your own scores, such as {mine: {function: custom.metrics.mine, better: higher}}

generate:
  count: 4  # clips in the animation
  frames_per_second: 15.0
