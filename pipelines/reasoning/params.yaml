# The reasoner. Edit a value and run `dvc repro`: only the stages that use it run again.
# `vlrepro preset NAME` rewrites this file. VLREPRO_DEVICE and VLREPRO_PROCESSES choose the hardware.

seed: 0  # initial weights, data order and dropout

data:
  source: generated-scenes  # or a table, or a folder with train.jsonl or train.csv; `vlrepro inspect` shows how it is read
  credit: null  # the authors and licence of your own data, for the model and its card
  encoding: null  # of files that are not Unicode, such as cp1252 from a Western Excel
  image_folder: null  # where the images' paths start; null for beside the table, or vcr1images there
  limit: null  # use only the first so many questions of each split
  max_cut_share: 0.1  # of the training questions, whose text may be cut to fit; more stops the run
  image_size: 48  # each region's side, in pixels
  fit: pad  # crop a region's middle square, or pad it with white
  storage: pixels  # pixels is fastest; png is smaller; jpeg is smallest, and lossy
  split_seed: 0  # apart from `seed`, so that a new seed keeps the same held-out questions
  valid_share: 0.05  # of the training images; used only if there is no validation split
  test_share: 0.0  # likewise, if there is no test split

# For the source generated-scenes.
scenes:
  train: 2000  # scenes of four objects
  valid: 125
  test: 250
  questions: 8  # about each scene
  side: 192  # as drawn, in pixels

image_encoder:
  architecture: resnet18  # or resnet34, resnet50, resnet101, resnet152
  # timm's for that architecture: a folder, a hub name or name@revision; null for random weights.
  weights: timm/resnet18.a1_in1k@491b427b45c94c7fb0e78b5474cc919aff584bbf
  frozen: true  # store every region's features; false trains the encoder along
  batch_size: 128  # regions encoded at once

text:
  bert: null  # a BERT to start from, with its tokens: a folder, a hub name or name@revision
  tokenizer: null  # without one, a model whose tokens to use; null learns them from the questions
  vocabulary: 8192  # the most tokens to learn

network:
  max_pieces: 64  # in a sequence; the longest part is cut to fit, within data.max_cut_share
  max_objects: 12  # beside the whole image; the tagged and the most confident are kept
  layers: 2
  heads: 4
  width: 64
  dropout: 0.0
  boxes: sines  # of the centre and the size, or table: a learned vector for each hundredth
  head_layers: 1  # or 2
  head_width: 1024  # between two layers
  loss: softmax  # over the choices, or binary: each choice's cross-entropy alone
  custom: null  # your function that changes or replaces it, such as {function: custom.networks.mine}

train:
  steps: 1500  # optimiser updates
  epochs: null  # passes over the questions; if set, this decides the number of steps instead
  batch_size: 32  # questions in one update, over all processes; each choice is a sequence
  accumulation: 1  # parts of each process's share; saves memory
  optimizer: muon  # adam, adamw, muon, adafactor or {function: custom.MODULE.NAME}
  learning_rate: 0.012  # at its peak, whatever the batch size
  weight_decay: 0.01  # on weight matrices only
  adam_beta2: 0.99  # how slowly Adam's second moment forgets
  adam_epsilon: 0.00000001  # added to that moment's root
  warmup_steps: 50  # of linear rise
  decay: linear  # linear, cosine or {function: custom.MODULE.NAME}
  decay_share: 0.4  # the last share of the steps, over which the rate falls
  clip_norm: 1.0  # of the gradient; null for no clipping
  averaging_power: 16  # of the weights' EMA: higher forgets sooner; null for no EMA
  mixed_precision: false  # bfloat16 where the processor has it, and float16 on GPUs without; never for scores
  compile: false  # torch.compile; it needs a C++ compiler, and may round differently on resuming
  deterministic: true  # on CUDA, false allows faster kernels whose results vary
  gradient_checkpointing: false  # true saves memory, and runs each transformer layer twice
  sharded: false  # true shares the weights, their EMA and the optimiser's state out among processes
  log_every_steps: 50  # each interval also fires at the last step
  validate_every_steps: 250
  validations_per_epoch: null  # if set, this decides that interval instead
  validation_examples: null  # questions; null for all
  checkpoint_every_steps: 250
  keep_checkpoints: 2  # the newest; the best, and the last before the decay, are kept as well
  log_checkpoints: true  # copy the kept ones to MLflow at the end
  final_weights: best  # last, or best by validation Q→AR
  init_from: null  # a whole trained models/ folder with the same tokens, to start from
  extra_losses: {}  # your own terms, such as {smooth: {function: custom.losses.smooth, weight: 0.1}}

# The baseline: the same network and training, without regions.
text_only:
  steps_share: 1.0  # of the model's steps

evaluate:
  split: test  # valid while you choose settings, test to report or for the leaderboard
  batch_size: 32  # questions scored at once
  # For the baseline, a regression from the image features to sentences: a folder, a hub name or null.
  sentence_encoder: sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41
  extra_metrics: {}  # your own scores, such as {mine: {function: custom.metrics.mine, better: higher}}

generate:
  count: 4  # questions in the figure
