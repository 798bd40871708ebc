# The reasoner. Each stage lists the params, data and source files that it uses, and no others.
# Stages run the source under src/, so a queued experiment runs the code that was queued.
# With `exec`, a stage is DVC's own child, and stops if DVC is killed.
stages:
  # DVC can watch only fixed paths, so this makes links to a local source. It copies nothing.
  link:
    cmd: PYTHONPATH=../../src exec python -m vlrepro.reasoning.stages.link
    params:
      - data.source
      - data.image_folder
    outs:
      - data/links: {cache: false}
    deps:
      - ../../src/vlrepro/__init__.py
      - ../../src/vlrepro/data/__init__.py
      - ../../src/vlrepro/data/images.py
      - ../../src/vlrepro/data/links.py
      - ../../src/vlrepro/data/rows.py
      - ../../src/vlrepro/data/settings.py
      - ../../src/vlrepro/data/sources/__init__.py
      - ../../src/vlrepro/data/sources/arrays.py
      - ../../src/vlrepro/data/sources/celeba.py
      - ../../src/vlrepro/data/sources/columns.py
      - ../../src/vlrepro/data/sources/delimited.py
      - ../../src/vlrepro/data/sources/fields.py
      - ../../src/vlrepro/data/sources/files.py
      - ../../src/vlrepro/data/sources/finder.py
      - ../../src/vlrepro/data/sources/folder.py
      - ../../src/vlrepro/data/sources/hub.py
      - ../../src/vlrepro/data/sources/jsonfiles.py
      - ../../src/vlrepro/data/sources/names.py
      - ../../src/vlrepro/data/sources/openmoji.py
      - ../../src/vlrepro/data/sources/ownsplits.py
      - ../../src/vlrepro/data/sources/parquet.py
      - ../../src/vlrepro/data/sources/published.py
      - ../../src/vlrepro/data/sources/recognise.py
      - ../../src/vlrepro/data/sources/table.py
      - ../../src/vlrepro/data/sources/webdataset.py
      - ../../src/vlrepro/engine/__init__.py
      - ../../src/vlrepro/engine/settings.py
      - ../../src/vlrepro/errors.py
      - ../../src/vlrepro/files.py
      - ../../src/vlrepro/locks.py
      - ../../src/vlrepro/params.py
      - ../../src/vlrepro/pickles.py
      - ../../src/vlrepro/reasoning/__init__.py
      - ../../src/vlrepro/reasoning/questions.py
      - ../../src/vlrepro/reasoning/regions.py
      - ../../src/vlrepro/reasoning/settings.py
      - ../../src/vlrepro/reasoning/stages/__init__.py
      - ../../src/vlrepro/reasoning/stages/link.py
      - ../../src/vlrepro/reasoning/vcr.py
      - ../../src/vlrepro/schema.py
      - ../../src/vlrepro/stages.py
      - ../../src/vlrepro/startup.py
      - ../../src/vlrepro/stopping.py
      - ../../src/vlrepro/textfiles.py

  download:
    cmd: PYTHONPATH=../../src exec python -m vlrepro.reasoning.stages.download
    params:
      - data.source
      - data.split_seed
      - scenes
    outs:
      # Or DVC would delete, unasked, any files that a user has put there.
      - data/raw: {persist: true}
    deps:
      - data/links/nothing
      - ../../src/vlrepro/__init__.py
      - ../../src/vlrepro/data/__init__.py
      - ../../src/vlrepro/data/generated.py
      - ../../src/vlrepro/data/images.py
      - ../../src/vlrepro/data/rows.py
      - ../../src/vlrepro/data/scenes.py
      - ../../src/vlrepro/data/settings.py
      - ../../src/vlrepro/engine/__init__.py
      - ../../src/vlrepro/engine/randomness.py
      - ../../src/vlrepro/engine/settings.py
      - ../../src/vlrepro/errors.py
      - ../../src/vlrepro/files.py
      - ../../src/vlrepro/git.py
      - ../../src/vlrepro/parallel.py
      - ../../src/vlrepro/params.py
      - ../../src/vlrepro/progress.py
      - ../../src/vlrepro/provenance.py
      - ../../src/vlrepro/reasoning/__init__.py
      - ../../src/vlrepro/reasoning/questions.py
      - ../../src/vlrepro/reasoning/regions.py
      - ../../src/vlrepro/reasoning/scenes.py
      - ../../src/vlrepro/reasoning/settings.py
      - ../../src/vlrepro/reasoning/stages/__init__.py
      - ../../src/vlrepro/reasoning/stages/download.py
      - ../../src/vlrepro/reasoning/vcr.py
      - ../../src/vlrepro/schema.py
      - ../../src/vlrepro/stages.py
      - ../../src/vlrepro/startup.py
      - ../../src/vlrepro/stopping.py
      - ../../src/vlrepro/textfiles.py
      - ../../src/vlrepro/tracking/__init__.py
      - ../../src/vlrepro/tracking/courier.py
      - ../../src/vlrepro/tracking/moves.py
      - ../../src/vlrepro/tracking/runs.py
      - ../../src/vlrepro/tracking/store.py

  preprocess:
    cmd: PYTHONPATH=../../src exec python -m vlrepro.reasoning.stages.preprocess
    params:
      - data
    outs: [data/prepared]
    deps:
      - data/raw
      - data/links/source
      - data/links/images
      - ../../src/vlrepro/__init__.py
      - ../../src/vlrepro/allocator.py
      - ../../src/vlrepro/data/__init__.py
      - ../../src/vlrepro/data/generated.py
      - ../../src/vlrepro/data/images.py
      - ../../src/vlrepro/data/preparation.py
      - ../../src/vlrepro/data/resize.py
      - ../../src/vlrepro/data/rows.py
      - ../../src/vlrepro/data/settings.py
      - ../../src/vlrepro/data/shards.py
      - ../../src/vlrepro/data/splits.py
      - ../../src/vlrepro/engine/__init__.py
      - ../../src/vlrepro/engine/randomness.py
      - ../../src/vlrepro/engine/settings.py
      - ../../src/vlrepro/errors.py
      - ../../src/vlrepro/files.py
      - ../../src/vlrepro/git.py
      - ../../src/vlrepro/parallel.py
      - ../../src/vlrepro/params.py
      - ../../src/vlrepro/progress.py
      - ../../src/vlrepro/provenance.py
      - ../../src/vlrepro/reasoning/__init__.py
      - ../../src/vlrepro/reasoning/preparation.py
      - ../../src/vlrepro/reasoning/questions.py
      - ../../src/vlrepro/reasoning/regions.py
      - ../../src/vlrepro/reasoning/settings.py
      - ../../src/vlrepro/reasoning/stages/__init__.py
      - ../../src/vlrepro/reasoning/stages/preprocess.py
      - ../../src/vlrepro/reasoning/vcr.py
      - ../../src/vlrepro/schema.py
      - ../../src/vlrepro/stages.py
      - ../../src/vlrepro/startup.py
      - ../../src/vlrepro/stopping.py
      - ../../src/vlrepro/textfiles.py
      - ../../src/vlrepro/tracking/__init__.py
      - ../../src/vlrepro/tracking/courier.py
      - ../../src/vlrepro/tracking/moves.py
      - ../../src/vlrepro/tracking/runs.py
      - ../../src/vlrepro/tracking/store.py

  encode:
    cmd: PYTHONPATH=../../src exec python -m vlrepro.reasoning.stages.encode
    params:
      - image_encoder
      - text
    outs: [data/encoded, models/image_encoder, models/pieces]
    deps:
      - data/prepared
      - ../../src/vlrepro/__init__.py
      - ../../src/vlrepro/allocator.py
      - ../../src/vlrepro/data/__init__.py
      - ../../src/vlrepro/data/hub.py
      - ../../src/vlrepro/data/images.py
      - ../../src/vlrepro/data/pieces.py
      - ../../src/vlrepro/data/prepared.py
      - ../../src/vlrepro/data/resize.py
      - ../../src/vlrepro/data/rows.py
      - ../../src/vlrepro/data/settings.py
      - ../../src/vlrepro/data/shards.py
      - ../../src/vlrepro/engine/__init__.py
      - ../../src/vlrepro/engine/attention.py
      - ../../src/vlrepro/engine/device.py
      - ../../src/vlrepro/engine/linear.py
      - ../../src/vlrepro/engine/randomness.py
      - ../../src/vlrepro/engine/recompute.py
      - ../../src/vlrepro/engine/settings.py
      - ../../src/vlrepro/engine/task.py
      - ../../src/vlrepro/engine/weights.py
      - ../../src/vlrepro/errors.py
      - ../../src/vlrepro/files.py
      - ../../src/vlrepro/git.py
      - ../../src/vlrepro/parallel.py
      - ../../src/vlrepro/params.py
      - ../../src/vlrepro/progress.py
      - ../../src/vlrepro/provenance.py
      - ../../src/vlrepro/reasoning/__init__.py
      - ../../src/vlrepro/reasoning/encoding.py
      - ../../src/vlrepro/reasoning/examples.py
      - ../../src/vlrepro/reasoning/model.py
      - ../../src/vlrepro/reasoning/network.py
      - ../../src/vlrepro/reasoning/prepared.py
      - ../../src/vlrepro/reasoning/pretrained.py
      - ../../src/vlrepro/reasoning/prompts.py
      - ../../src/vlrepro/reasoning/questions.py
      - ../../src/vlrepro/reasoning/resnet.py
      - ../../src/vlrepro/reasoning/settings.py
      - ../../src/vlrepro/reasoning/stages/__init__.py
      - ../../src/vlrepro/reasoning/stages/encode.py
      - ../../src/vlrepro/reasoning/task.py
      - ../../src/vlrepro/schema.py
      - ../../src/vlrepro/stages.py
      - ../../src/vlrepro/startup.py
      - ../../src/vlrepro/stopping.py
      - ../../src/vlrepro/textfiles.py
      - ../../src/vlrepro/tracking/__init__.py
      - ../../src/vlrepro/tracking/courier.py
      - ../../src/vlrepro/tracking/moves.py
      - ../../src/vlrepro/tracking/runs.py
      - ../../src/vlrepro/tracking/store.py

  train:
    foreach:
      network: {own: image_encoder, reads: data/encoded}
      text_only: {own: text_only, reads: models/pieces/tokenizer.json}
    do:
      cmd: PYTHONPATH=../../src exec python -m vlrepro.reasoning.stages.train ${key}
      params:
        - seed
        - text
        - network
        - train
        - ${item.own}
      outs:
        - models/${key}
        - reports/plots/${key}
      deps:
        - data/prepared
        - models/pieces
        - ${item.reads}
        - ../../src/vlrepro/__init__.py
        - ../../src/vlrepro/allocator.py
        - ../../src/vlrepro/data/__init__.py
        - ../../src/vlrepro/data/hub.py
        - ../../src/vlrepro/data/images.py
        - ../../src/vlrepro/data/pieces.py
        - ../../src/vlrepro/data/prepared.py
        - ../../src/vlrepro/data/resize.py
        - ../../src/vlrepro/data/rows.py
        - ../../src/vlrepro/data/settings.py
        - ../../src/vlrepro/data/shards.py
        - ../../src/vlrepro/engine/__init__.py
        - ../../src/vlrepro/engine/attention.py
        - ../../src/vlrepro/engine/averaging.py
        - ../../src/vlrepro/engine/batches.py
        - ../../src/vlrepro/engine/checkpoints.py
        - ../../src/vlrepro/engine/cluster.py
        - ../../src/vlrepro/engine/device.py
        - ../../src/vlrepro/engine/fit.py
        - ../../src/vlrepro/engine/gradients.py
        - ../../src/vlrepro/engine/launch.py
        - ../../src/vlrepro/engine/linear.py
        - ../../src/vlrepro/engine/muon.py
        - ../../src/vlrepro/engine/optimizers.py
        - ../../src/vlrepro/engine/processes.py
        - ../../src/vlrepro/engine/randomness.py
        - ../../src/vlrepro/engine/recompute.py
        - ../../src/vlrepro/engine/settings.py
        - ../../src/vlrepro/engine/stopwatch.py
        - ../../src/vlrepro/engine/task.py
        - ../../src/vlrepro/engine/weights.py
        - ../../src/vlrepro/engine/workspace.py
        - ../../src/vlrepro/errors.py
        - ../../src/vlrepro/files.py
        - ../../src/vlrepro/git.py
        - ../../src/vlrepro/locks.py
        - ../../src/vlrepro/parallel.py
        - ../../src/vlrepro/params.py
        - ../../src/vlrepro/progress.py
        - ../../src/vlrepro/provenance.py
        - ../../src/vlrepro/reasoning/__init__.py
        - ../../src/vlrepro/reasoning/examples.py
        - ../../src/vlrepro/reasoning/model.py
        - ../../src/vlrepro/reasoning/network.py
        - ../../src/vlrepro/reasoning/prepared.py
        - ../../src/vlrepro/reasoning/pretrained.py
        - ../../src/vlrepro/reasoning/prompts.py
        - ../../src/vlrepro/reasoning/questions.py
        - ../../src/vlrepro/reasoning/resnet.py
        - ../../src/vlrepro/reasoning/settings.py
        - ../../src/vlrepro/reasoning/stages/__init__.py
        - ../../src/vlrepro/reasoning/stages/train.py
        - ../../src/vlrepro/reasoning/task.py
        - ../../src/vlrepro/schema.py
        - ../../src/vlrepro/stages.py
        - ../../src/vlrepro/startup.py
        - ../../src/vlrepro/stopping.py
        - ../../src/vlrepro/textfiles.py
        - ../../src/vlrepro/tracking/__init__.py
        - ../../src/vlrepro/tracking/courier.py
        - ../../src/vlrepro/tracking/moves.py
        - ../../src/vlrepro/tracking/runs.py
        - ../../src/vlrepro/tracking/store.py
        - ../../src/vlrepro/training.py

  evaluate:
    cmd: PYTHONPATH=../../src exec python -m vlrepro.reasoning.stages.evaluate
    params:
      - evaluate
    metrics: [reports/metrics.json]
    outs:
      - models/config.json
      - reports/figures/evaluate
      - reports/leaderboard.csv
      - reports/question_types.json
    deps:
      - data/prepared
      - data/encoded
      - models/image_encoder
      - models/pieces
      - models/network
      - models/text_only
      - reports/plots
      - ../../src/vlrepro/__init__.py
      - ../../src/vlrepro/allocator.py
      - ../../src/vlrepro/curves.py
      - ../../src/vlrepro/data/__init__.py
      - ../../src/vlrepro/data/hub.py
      - ../../src/vlrepro/data/images.py
      - ../../src/vlrepro/data/pieces.py
      - ../../src/vlrepro/data/prepared.py
      - ../../src/vlrepro/data/resize.py
      - ../../src/vlrepro/data/rows.py
      - ../../src/vlrepro/data/settings.py
      - ../../src/vlrepro/data/shards.py
      - ../../src/vlrepro/engine/__init__.py
      - ../../src/vlrepro/engine/attention.py
      - ../../src/vlrepro/engine/device.py
      - ../../src/vlrepro/engine/linear.py
      - ../../src/vlrepro/engine/randomness.py
      - ../../src/vlrepro/engine/recompute.py
      - ../../src/vlrepro/engine/settings.py
      - ../../src/vlrepro/engine/task.py
      - ../../src/vlrepro/engine/weights.py
      - ../../src/vlrepro/errors.py
      - ../../src/vlrepro/figures.py
      - ../../src/vlrepro/files.py
      - ../../src/vlrepro/git.py
      - ../../src/vlrepro/parallel.py
      - ../../src/vlrepro/params.py
      - ../../src/vlrepro/progress.py
      - ../../src/vlrepro/provenance.py
      - ../../src/vlrepro/publishing.py
      - ../../src/vlrepro/reasoning/__init__.py
      - ../../src/vlrepro/reasoning/evaluation.py
      - ../../src/vlrepro/reasoning/examples.py
      - ../../src/vlrepro/reasoning/model.py
      - ../../src/vlrepro/reasoning/network.py
      - ../../src/vlrepro/reasoning/prepared.py
      - ../../src/vlrepro/reasoning/prompts.py
      - ../../src/vlrepro/reasoning/questions.py
      - ../../src/vlrepro/reasoning/regions.py
      - ../../src/vlrepro/reasoning/resnet.py
      - ../../src/vlrepro/reasoning/settings.py
      - ../../src/vlrepro/reasoning/stages/__init__.py
      - ../../src/vlrepro/reasoning/stages/evaluate.py
      - ../../src/vlrepro/reasoning/task.py
      - ../../src/vlrepro/reports.py
      - ../../src/vlrepro/schema.py
      - ../../src/vlrepro/stages.py
      - ../../src/vlrepro/startup.py
      - ../../src/vlrepro/stopping.py
      - ../../src/vlrepro/textfiles.py
      - ../../src/vlrepro/tracking/__init__.py
      - ../../src/vlrepro/tracking/courier.py
      - ../../src/vlrepro/tracking/models.py
      - ../../src/vlrepro/tracking/moves.py
      - ../../src/vlrepro/tracking/pyfunc_model.py
      - ../../src/vlrepro/tracking/runs.py
      - ../../src/vlrepro/tracking/store.py

  generate:
    cmd: PYTHONPATH=../../src exec python -m vlrepro.reasoning.stages.generate
    params:
      - seed
      - evaluate.split
      - generate
    outs: [reports/figures/generate]
    deps:
      - data/prepared
      - data/encoded
      - models
      - ../../src/vlrepro/__init__.py
      - ../../src/vlrepro/allocator.py
      - ../../src/vlrepro/curves.py
      - ../../src/vlrepro/data/__init__.py
      - ../../src/vlrepro/data/hub.py
      - ../../src/vlrepro/data/images.py
      - ../../src/vlrepro/data/pieces.py
      - ../../src/vlrepro/data/prepared.py
      - ../../src/vlrepro/data/resize.py
      - ../../src/vlrepro/data/rows.py
      - ../../src/vlrepro/data/settings.py
      - ../../src/vlrepro/data/shards.py
      - ../../src/vlrepro/engine/__init__.py
      - ../../src/vlrepro/engine/attention.py
      - ../../src/vlrepro/engine/device.py
      - ../../src/vlrepro/engine/linear.py
      - ../../src/vlrepro/engine/randomness.py
      - ../../src/vlrepro/engine/recompute.py
      - ../../src/vlrepro/engine/settings.py
      - ../../src/vlrepro/engine/task.py
      - ../../src/vlrepro/engine/weights.py
      - ../../src/vlrepro/errors.py
      - ../../src/vlrepro/figures.py
      - ../../src/vlrepro/files.py
      - ../../src/vlrepro/git.py
      - ../../src/vlrepro/parallel.py
      - ../../src/vlrepro/params.py
      - ../../src/vlrepro/provenance.py
      - ../../src/vlrepro/publishing.py
      - ../../src/vlrepro/reasoning/__init__.py
      - ../../src/vlrepro/reasoning/answering.py
      - ../../src/vlrepro/reasoning/examples.py
      - ../../src/vlrepro/reasoning/figure.py
      - ../../src/vlrepro/reasoning/model.py
      - ../../src/vlrepro/reasoning/network.py
      - ../../src/vlrepro/reasoning/prepared.py
      - ../../src/vlrepro/reasoning/prompts.py
      - ../../src/vlrepro/reasoning/questions.py
      - ../../src/vlrepro/reasoning/resnet.py
      - ../../src/vlrepro/reasoning/settings.py
      - ../../src/vlrepro/reasoning/stages/__init__.py
      - ../../src/vlrepro/reasoning/stages/generate.py
      - ../../src/vlrepro/reasoning/task.py
      - ../../src/vlrepro/reports.py
      - ../../src/vlrepro/schema.py
      - ../../src/vlrepro/stages.py
      - ../../src/vlrepro/startup.py
      - ../../src/vlrepro/stopping.py
      - ../../src/vlrepro/textfiles.py
      - ../../src/vlrepro/tracking/__init__.py
      - ../../src/vlrepro/tracking/courier.py
      - ../../src/vlrepro/tracking/moves.py
      - ../../src/vlrepro/tracking/runs.py
      - ../../src/vlrepro/tracking/store.py

plots:
  - reports/plots:
      x: step
      y: loss
  - reports/figures
