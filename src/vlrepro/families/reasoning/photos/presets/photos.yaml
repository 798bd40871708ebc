# The reasoner for photographs. Edit a value and run `dvc repro`: only the stages that use it run again.
# `vlrepro preset NAME` rewrites this file. VLREPRO_DEVICE and VLREPRO_PROCESSES choose the hardware.

seed: 0  # initial weights, data order and dropout

data:
  source: generated-scenes  # or a table, or a folder with train.jsonl or train.csv; `vlrepro inspect` shows how it is read
  credit: null  # the authors and licence of your own data, for the model and its card
  encoding: null  # of files that are not Unicode, such as cp1252 from a Western Excel
  image_folder: null  # where the images' paths start; null for beside the table, or vcr1images there
  limit: null  # use only the first so many questions of each split
  max_cut_share: 0.1  # of the training questions, whose text may be cut to fit; more stops the run
  image_size: 140  # what the encoder sees, in pixels; a multiple of its patches' side
  fit: crop  # crop a picture's middle square, or pad it with white
  storage: pixels  # pixels is fastest; png is smaller; jpeg is smallest, and lossy
  split_seed: 0  # apart from `seed`, so that a new seed keeps the same held-out questions
  valid_share: 0.05  # of the training images; used only if there is no validation split
  test_share: 0.0  # likewise, if there is no test split

# For the source generated-scenes.
scenes:
  train: 200  # scenes of four objects
  valid: 25
  test: 50
  questions: 8  # about each scene
  side: 192  # as drawn, in pixels

image_encoder:
  # Any vision transformer, or CLIP: a folder, a hub name, or name@revision.
  model: facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056
  batch_size: 32  # images encoded at once
  copy_weights: true  # into models/; if false, a hub model is fetched again when needed

text_encoder:
  # One whose mean token stands for a sentence, named likewise.
  model: sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41
  copy_weights: true

network:
  width: 384  # of the mapping from a picture to a sentence's vector
  head_width: 64
  feature_dropout: 0.7  # of the picture's features
  dropout: 0.3
  contrastive_weight: 1.0  # of a loss that sets a picture's right texts against other pictures' answers
  custom: null  # your function that changes or replaces it, such as {function: custom.networks.mine}

train:
  steps: 1000  # optimiser updates
  epochs: null  # passes over the questions; if set, this decides the number of steps instead
  batch_size: 64  # questions in one update, over all processes
  accumulation: 1  # parts of each process's share; saves memory
  optimizer: adamw  # adam, adamw, muon, adafactor or {function: custom.MODULE.NAME}
  learning_rate: 0.003  # at its peak, whatever the batch size
  weight_decay: 0.1  # on weight matrices only
  adam_beta2: 0.99  # how slowly Adam's second moment forgets
  adam_epsilon: 0.00000001  # added to that moment's root
  warmup_steps: 20  # of linear rise
  decay: linear  # linear, cosine or {function: custom.MODULE.NAME}
  decay_share: 0.5  # the last share of the steps, over which the rate falls
  clip_norm: null  # of the gradient; null for no clipping
  averaging_power: 16  # of the weights' EMA: higher forgets sooner; null for no EMA
  mixed_precision: false  # bfloat16 where the processor has it, and float16 on GPUs without; never for scores
  compile: false  # torch.compile; it needs a C++ compiler, and may round differently on resuming
  deterministic: true  # on CUDA, false allows faster kernels whose results vary
  gradient_checkpointing: false  # this network is too small to need it
  sharded: false  # true shares the weights, their EMA and the optimiser's state out among processes
  log_every_steps: 50  # each interval also fires at the last step
  validate_every_steps: 100
  validations_per_epoch: null  # if set, this decides that interval instead
  validation_examples: null  # questions; null for all
  checkpoint_every_steps: 250
  keep_checkpoints: 2  # the newest; the best, and the last before the decay, are kept as well
  log_checkpoints: true  # copy the kept ones to MLflow at the end
  final_weights: last  # last, or best by validation Q→AR
  init_from: null  # a whole trained models/ folder with the same encoders, to start from
  extra_losses: {}  # your own terms, such as {smooth: {function: custom.losses.smooth, weight: 0.1}}

evaluate:
  split: test  # valid while you choose settings, test to report or for the leaderboard
  batch_size: 32  # questions scored at once
  extra_metrics: {}  # your own scores, such as {mine: {function: custom.metrics.mine, better: higher}}

generate:
  count: 4  # questions in the figure
