# The captioner. Edit a value and run `dvc repro`: only the stages that use it run again.
# `vlrepro preset NAME` rewrites this file. VLREPRO_DEVICE and VLREPRO_PROCESSES choose the hardware.

seed: 0  # initial weights, data order and dropout

data:
  source: generated-scenes  # or a folder, a table, a tar or hf:NAME; `vlrepro inspect` shows how it is read
  credit: null  # the authors and licence of your own data, for the model and its card
  exclude: []  # files to leave out, as in .gitignore: ["*-mask.png", "drafts/"]
  captions: auto  # from the source's files and tables; or each picture's file_name or folder_name
  # The next seven are worked out from the source. Set one if `inspect` asks for it or is wrong.
  format: auto  # folder (no tables), csv, json, parquet or webdataset
  image_column: null  # a name, or a number counted from 1
  caption_column: null  # likewise; or the caption files' extension, or a key in their JSON
  caption_lines: auto  # a text file's lines are separate captions, or joined into one
  separator: null  # tab, or one character such as ";"
  encoding: null  # of files that are not Unicode, such as cp1252 from a Western Excel
  image_folder: null  # where a table's paths start, if not beside it
  limit: null  # use only this many images
  min_side: 1  # smaller images are rejected
  shrink_to: null  # in data/raw, keep larger images as JPEGs with this shorter side
  background: white  # behind transparency and padding: white, black or "#rrggbb"
  max_rejected_share: null  # of the rows; more stops the run. null is 0.05, or 0.5 of a list of URLs
  max_cut_share: 0.1  # of the captions, that may be cut to fit; more stops the run
  image_size: 98  # what the encoder sees, in pixels; a multiple of its patches' side
  fit: crop  # crop the middle square, pad with the background, or frame: pad but never enlarge
  storage: pixels  # pixels is fastest; png is smaller; jpeg is smallest, and lossy
  split_seed: 0  # apart from `seed`, so that a new seed keeps the same test set
  valid_share: 0.05  # used only if the source has no validation split
  test_share: 0.1  # used only if the source has no test split

# For the source generated-scenes.
scenes:
  train: 6000  # scenes, each with up to five sentences
  valid: 300
  test: 600
  most_objects: 3  # in a scene; it has at least two
  side: 98  # as drawn, in pixels

# For sources that hold URLs.
download:
  connections: 128  # at once
  connections_per_host: 8
  timeout_s: 20  # for each URL, with all its redirects and retries
  retries: 2  # after a broken connection, a rate limit or a server's error
  max_megabytes: 100  # for each image
  allow_private_hosts: false  # true lets URLs reach this machine and its local network

# Each `path` is a benchmark's folder, or one of its files. Their images are kept out of training.
benchmarks:
  skip_missing_images: false  # true scores the other items, and reports the coverage
  fg_ovd_negatives: 5  # for each item, and at most 2 in its attribute files, as published; null for all
  validation:  # hard negatives that choose the checkpoint: NegCLIP's file, or a table like `own`
    path: null
    images: null  # their folder, if they are not beside or under `path`
    only: []  # the parts whose names start so, such as [swap]; empty for all
  own:  # a table with the columns image, caption and negatives
    path: null
    images: null
    only: []
  sugarcrepe:
    path: null
    images: null
    only: []
  aro:
    path: null
    images: null
    only: []
  vl_checklist:
    path: null
    images: null
    only: []
  colorswap:
    path: null
    images: null
    only: []
  fg_ovd:
    path: null
    images: null
    only: []

image_encoder:
  # Any vision transformer, or CLIP: a folder, a hub name, or name@revision.
  model: facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056
  batch_size: 32  # images encoded at once
  precompute: true  # store every image's features; false encodes during training instead
  copy_weights: true  # into models/; if false, a hub model is fetched again when needed
  precision: float32  # bfloat16 halves its memory, and is faster on GPUs that have it

text:
  parser: en_core_web_sm@3.8.0  # a spaCy pipeline: name@version, fetched at first use, or a folder
  tokenizer: null  # a folder or hub model whose tokens to use; null learns them from the captions
  vocabulary: 2048  # the most tokens to learn
  max_pieces: 75  # longer captions are cut, up to data.max_cut_share of them; `predict` refuses them

decoder:
  order: tree  # tree, sequential, parallel or mixed
  learns_ends: true  # in sequential and mixed order, learn where a caption ends, so as to write one
  labels: true  # in tree order, a word is predicted from its label; false uses one generic mask
  encoder_layers: 2  # reads the image encoder's last two, or with 1 only the last
  layers: 2
  heads: 4
  width: 128
  dropout: 0.0
  blind_share: 0.05  # of examples trained without their image, for a fair blind baseline
  captions_per_example: 5  # of one image, which then share its work
  custom: null  # your function that changes or replaces it, such as {function: custom.networks.mine}

train:
  steps: 2000  # optimiser updates
  epochs: 12  # passes over the captions; if set, this decides the number of steps instead
  batch_size: 32  # examples in one update, over all processes
  accumulation: 1  # parts of each process's share; saves memory
  optimizer: muon  # adam, adamw, muon, adafactor or {function: custom.MODULE.NAME}
  learning_rate: 0.004  # at its peak
  weight_decay: 0.05  # on weight matrices only
  adam_beta2: 0.99  # how slowly Adam's second moment forgets
  adam_epsilon: 0.00000001  # added to that moment's root
  warmup_steps: 50  # of linear rise
  decay: linear  # linear, cosine or {function: custom.MODULE.NAME}
  decay_share: 0.6  # the last share of the steps, over which the rate falls
  clip_norm: 1.0  # of the gradient; null for no clipping
  averaging_power: 16  # of the weights' EMA: higher forgets sooner; null for no EMA
  mixed_precision: true  # bfloat16 where the processor has it, and float16 on GPUs without; never for scores
  compile: false  # torch.compile; it needs a C++ compiler, and may round differently on resuming
  deterministic: true  # on CUDA, false allows faster kernels whose results vary
  gradient_checkpointing: false  # true saves memory, and runs each block twice
  sharded: false  # true shares the weights, their EMA and the optimiser's state out among processes
  log_every_steps: 50  # each interval also fires at the last step
  validate_every_steps: 100
  validations_per_epoch: 2  # if set, this decides that interval instead
  validation_examples: null  # images; null for all
  checkpoint_every_steps: 200
  keep_checkpoints: 2  # the newest; the best, and the last before the decay, are kept as well
  log_checkpoints: true  # copy the kept ones to MLflow at the end
  final_weights: best  # last, or best on the hard negatives and then by validation loss
  init_from: null  # a trained model folder with the same tokens, to start from
  extra_losses: {}  # your own terms, such as {smooth: {function: custom.losses.smooth, weight: 0.1}}

# What `evaluate` sets beside the model.
comparisons:
  swaps: 10000  # at most so many false captions, made of held-out ones by swapping two words
  # For a regression from the image features to sentences: a folder, a hub name, name@revision or null.
  sentence_encoder: sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41
  models: []  # CLIP-like or image-text-to-text ones from transformers, to score the benchmarks and swaps

evaluate:
  split: test  # valid while you choose settings; test to report, which adds the benchmarks
  batch_size: 32  # images scored at once
  beams: 3  # of the search that writes a caption; the model keeps this and the next
  length_penalty: 0.0  # a caption's log-probability is divided by its length to this power
  extra_metrics: {}  # your own scores, such as {mine: {function: custom.metrics.mine, better: higher}}

generate:
  count: 5  # images in the figure
