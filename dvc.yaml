# Text-to-image. Each stage lists the params, data and source files that it uses, and no others.
# Stages run the source under src/, so a queued experiment runs the code that was queued.
# With `exec`, a stage is DVC's own child, and stops if DVC is killed.
stages:
  # DVC can watch only fixed paths, so this makes links to a local source. It copies nothing.
  link:
    cmd: PYTHONPATH=src exec python -m vlrepro.text_to_image.stages.link
    params:
      - data.source
      - data.format
      - data.image_column
      - data.caption_column
      - data.separator
      - data.encoding
      - data.image_folder
    outs:
      - data/links: {cache: false}
    deps:
      - src/vlrepro/__init__.py
      - src/vlrepro/data/__init__.py
      - src/vlrepro/data/images.py
      - src/vlrepro/data/links.py
      - src/vlrepro/data/rows.py
      - src/vlrepro/data/settings.py
      - src/vlrepro/data/sources/__init__.py
      - src/vlrepro/data/sources/arrays.py
      - src/vlrepro/data/sources/celeba.py
      - src/vlrepro/data/sources/columns.py
      - src/vlrepro/data/sources/delimited.py
      - src/vlrepro/data/sources/fields.py
      - src/vlrepro/data/sources/files.py
      - src/vlrepro/data/sources/finder.py
      - src/vlrepro/data/sources/folder.py
      - src/vlrepro/data/sources/hub.py
      - src/vlrepro/data/sources/jsonfiles.py
      - src/vlrepro/data/sources/names.py
      - src/vlrepro/data/sources/openmoji.py
      - src/vlrepro/data/sources/ownsplits.py
      - src/vlrepro/data/sources/parquet.py
      - src/vlrepro/data/sources/published.py
      - src/vlrepro/data/sources/recognise.py
      - src/vlrepro/data/sources/table.py
      - src/vlrepro/data/sources/webdataset.py
      - src/vlrepro/engine/__init__.py
      - src/vlrepro/engine/settings.py
      - src/vlrepro/errors.py
      - src/vlrepro/files.py
      - src/vlrepro/locks.py
      - src/vlrepro/params.py
      - src/vlrepro/pickles.py
      - src/vlrepro/schema.py
      - src/vlrepro/stages.py
      - src/vlrepro/startup.py
      - src/vlrepro/stopping.py
      - src/vlrepro/text_to_image/__init__.py
      - src/vlrepro/text_to_image/settings.py
      - src/vlrepro/text_to_image/shape.py
      - src/vlrepro/text_to_image/source.py
      - src/vlrepro/text_to_image/stages/__init__.py
      - src/vlrepro/text_to_image/stages/link.py
      - src/vlrepro/textfiles.py

  download:
    cmd: PYTHONPATH=src exec python -m vlrepro.text_to_image.stages.download
    params:
      - data.source
      - data.format
      - data.image_column
      - data.caption_column
      - data.separator
      - data.encoding
      - data.image_folder
      - data.limit
      - data.min_side
      - data.shrink_to
      - data.background
      - data.max_rejected_share
      - download
    outs:
      # Or DVC would delete, unasked, any pictures that a user has put there.
      - data/raw: {persist: true}
    deps:
      - data/links/source
      - data/links/images
      - src/vlrepro/__init__.py
      - src/vlrepro/allocator.py
      - src/vlrepro/data/__init__.py
      - src/vlrepro/data/catalogue.py
      - src/vlrepro/data/collection.py
      - src/vlrepro/data/database.py
      - src/vlrepro/data/images.py
      - src/vlrepro/data/intake.py
      - src/vlrepro/data/raw.py
      - src/vlrepro/data/rows.py
      - src/vlrepro/data/settings.py
      - src/vlrepro/data/sources/__init__.py
      - src/vlrepro/data/sources/arrays.py
      - src/vlrepro/data/sources/celeba.py
      - src/vlrepro/data/sources/columns.py
      - src/vlrepro/data/sources/delimited.py
      - src/vlrepro/data/sources/fields.py
      - src/vlrepro/data/sources/files.py
      - src/vlrepro/data/sources/finder.py
      - src/vlrepro/data/sources/folder.py
      - src/vlrepro/data/sources/hub.py
      - src/vlrepro/data/sources/jsonfiles.py
      - src/vlrepro/data/sources/names.py
      - src/vlrepro/data/sources/openmoji.py
      - src/vlrepro/data/sources/ownsplits.py
      - src/vlrepro/data/sources/parquet.py
      - src/vlrepro/data/sources/published.py
      - src/vlrepro/data/sources/recognise.py
      - src/vlrepro/data/sources/table.py
      - src/vlrepro/data/sources/webdataset.py
      - src/vlrepro/data/subset.py
      - src/vlrepro/data/urls/__init__.py
      - src/vlrepro/data/urls/addresses.py
      - src/vlrepro/data/urls/downloader.py
      - src/vlrepro/data/urls/fetch.py
      - src/vlrepro/data/urls/hosts.py
      - src/vlrepro/downloading.py
      - src/vlrepro/engine/__init__.py
      - src/vlrepro/engine/settings.py
      - src/vlrepro/errors.py
      - src/vlrepro/files.py
      - src/vlrepro/git.py
      - src/vlrepro/locks.py
      - src/vlrepro/parallel.py
      - src/vlrepro/params.py
      - src/vlrepro/pickles.py
      - src/vlrepro/progress.py
      - src/vlrepro/provenance.py
      - src/vlrepro/schema.py
      - src/vlrepro/stages.py
      - src/vlrepro/startup.py
      - src/vlrepro/stopping.py
      - src/vlrepro/text_to_image/__init__.py
      - src/vlrepro/text_to_image/settings.py
      - src/vlrepro/text_to_image/shape.py
      - src/vlrepro/text_to_image/source.py
      - src/vlrepro/text_to_image/stages/__init__.py
      - src/vlrepro/text_to_image/stages/download.py
      - src/vlrepro/textfiles.py
      - src/vlrepro/tracking/__init__.py
      - src/vlrepro/tracking/courier.py
      - src/vlrepro/tracking/moves.py
      - src/vlrepro/tracking/runs.py
      - src/vlrepro/tracking/store.py

  preprocess:
    cmd: PYTHONPATH=src exec python -m vlrepro.text_to_image.stages.preprocess
    params:
      - data.image_size
      - data.fit
      - data.storage
      - data.split_seed
      - data.valid_share
      - data.test_share
    outs: [data/prepared]
    deps:
      - data/raw
      - src/vlrepro/__init__.py
      - src/vlrepro/allocator.py
      - src/vlrepro/data/__init__.py
      - src/vlrepro/data/images.py
      - src/vlrepro/data/preparation.py
      - src/vlrepro/data/resize.py
      - src/vlrepro/data/rows.py
      - src/vlrepro/data/settings.py
      - src/vlrepro/data/shards.py
      - src/vlrepro/data/splits.py
      - src/vlrepro/engine/__init__.py
      - src/vlrepro/engine/settings.py
      - src/vlrepro/errors.py
      - src/vlrepro/files.py
      - src/vlrepro/git.py
      - src/vlrepro/parallel.py
      - src/vlrepro/params.py
      - src/vlrepro/preprocessing.py
      - src/vlrepro/progress.py
      - src/vlrepro/provenance.py
      - src/vlrepro/schema.py
      - src/vlrepro/stages.py
      - src/vlrepro/startup.py
      - src/vlrepro/stopping.py
      - src/vlrepro/text_to_image/__init__.py
      - src/vlrepro/text_to_image/settings.py
      - src/vlrepro/text_to_image/shape.py
      - src/vlrepro/text_to_image/stages/__init__.py
      - src/vlrepro/text_to_image/stages/preprocess.py
      - src/vlrepro/textfiles.py
      - src/vlrepro/tracking/__init__.py
      - src/vlrepro/tracking/courier.py
      - src/vlrepro/tracking/moves.py
      - src/vlrepro/tracking/runs.py
      - src/vlrepro/tracking/store.py

  encode:
    cmd: PYTHONPATH=src exec python -m vlrepro.text_to_image.stages.encode
    params: [text_encoder]
    outs: [data/encoded, models/text_encoder]
    deps:
      - data/prepared
      - src/vlrepro/__init__.py
      - src/vlrepro/allocator.py
      - src/vlrepro/data/__init__.py
      - src/vlrepro/data/encoded.py
      - src/vlrepro/data/hub.py
      - src/vlrepro/data/prepared.py
      - src/vlrepro/data/settings.py
      - src/vlrepro/data/shards.py
      - src/vlrepro/data/text_encoder.py
      - src/vlrepro/engine/__init__.py
      - src/vlrepro/engine/device.py
      - src/vlrepro/engine/randomness.py
      - src/vlrepro/engine/settings.py
      - src/vlrepro/errors.py
      - src/vlrepro/files.py
      - src/vlrepro/git.py
      - src/vlrepro/parallel.py
      - src/vlrepro/params.py
      - src/vlrepro/progress.py
      - src/vlrepro/provenance.py
      - src/vlrepro/schema.py
      - src/vlrepro/stages.py
      - src/vlrepro/startup.py
      - src/vlrepro/stopping.py
      - src/vlrepro/text_to_image/__init__.py
      - src/vlrepro/text_to_image/settings.py
      - src/vlrepro/text_to_image/shape.py
      - src/vlrepro/text_to_image/stages/__init__.py
      - src/vlrepro/text_to_image/stages/encode.py
      - src/vlrepro/textfiles.py
      - src/vlrepro/tracking/__init__.py
      - src/vlrepro/tracking/courier.py
      - src/vlrepro/tracking/moves.py
      - src/vlrepro/tracking/runs.py
      - src/vlrepro/tracking/store.py

  train:
    foreach: ${unets}
    do:
      cmd: PYTHONPATH=src exec python -m vlrepro.text_to_image.stages.train ${key}
      params:
        - seed
        - unets.${key}
      outs:
        - models/unets/${key}
        - reports/plots/${key}
      deps:
        - data/prepared
        - data/encoded
        - models/text_encoder
        - src/vlrepro/__init__.py
        - src/vlrepro/allocator.py
        - src/vlrepro/data/__init__.py
        - src/vlrepro/data/encoded.py
        - src/vlrepro/data/hub.py
        - src/vlrepro/data/pairs.py
        - src/vlrepro/data/prepared.py
        - src/vlrepro/data/resize.py
        - src/vlrepro/data/settings.py
        - src/vlrepro/data/shards.py
        - src/vlrepro/data/text_encoder.py
        - src/vlrepro/engine/__init__.py
        - src/vlrepro/engine/attention.py
        - src/vlrepro/engine/averaging.py
        - src/vlrepro/engine/batches.py
        - src/vlrepro/engine/checkpoints.py
        - src/vlrepro/engine/cluster.py
        - src/vlrepro/engine/device.py
        - src/vlrepro/engine/fit.py
        - src/vlrepro/engine/gradients.py
        - src/vlrepro/engine/launch.py
        - src/vlrepro/engine/linear.py
        - src/vlrepro/engine/muon.py
        - src/vlrepro/engine/optimizers.py
        - src/vlrepro/engine/processes.py
        - src/vlrepro/engine/randomness.py
        - src/vlrepro/engine/recompute.py
        - src/vlrepro/engine/settings.py
        - src/vlrepro/engine/stopwatch.py
        - src/vlrepro/engine/task.py
        - src/vlrepro/engine/weights.py
        - src/vlrepro/engine/workspace.py
        - src/vlrepro/errors.py
        - src/vlrepro/figures.py
        - src/vlrepro/files.py
        - src/vlrepro/git.py
        - src/vlrepro/locks.py
        - src/vlrepro/parallel.py
        - src/vlrepro/params.py
        - src/vlrepro/progress.py
        - src/vlrepro/provenance.py
        - src/vlrepro/schema.py
        - src/vlrepro/stages.py
        - src/vlrepro/startup.py
        - src/vlrepro/stopping.py
        - src/vlrepro/text_to_image/__init__.py
        - src/vlrepro/text_to_image/blocks.py
        - src/vlrepro/text_to_image/conditioning.py
        - src/vlrepro/text_to_image/diffusion.py
        - src/vlrepro/text_to_image/drawing.py
        - src/vlrepro/text_to_image/lowres.py
        - src/vlrepro/text_to_image/samplers.py
        - src/vlrepro/text_to_image/settings.py
        - src/vlrepro/text_to_image/shape.py
        - src/vlrepro/text_to_image/stages/__init__.py
        - src/vlrepro/text_to_image/stages/train.py
        - src/vlrepro/text_to_image/task.py
        - src/vlrepro/text_to_image/unet.py
        - src/vlrepro/textfiles.py
        - src/vlrepro/tracking/__init__.py
        - src/vlrepro/tracking/courier.py
        - src/vlrepro/tracking/moves.py
        - src/vlrepro/tracking/runs.py
        - src/vlrepro/tracking/store.py
        - src/vlrepro/training.py

  evaluate:
    cmd: PYTHONPATH=src exec python -m vlrepro.text_to_image.stages.evaluate
    params: [seed, unets, sampling, evaluate]
    metrics: [reports/metrics.json]
    outs: [models/config.json, reports/figures/evaluate]
    deps:
      - data/prepared
      - data/encoded
      - models/text_encoder
      - models/unets
      - reports/plots
      - src/vlrepro/__init__.py
      - src/vlrepro/allocator.py
      - src/vlrepro/curves.py
      - src/vlrepro/data/__init__.py
      - src/vlrepro/data/encoded.py
      - src/vlrepro/data/hub.py
      - src/vlrepro/data/pairs.py
      - src/vlrepro/data/prepared.py
      - src/vlrepro/data/resize.py
      - src/vlrepro/data/settings.py
      - src/vlrepro/data/shards.py
      - src/vlrepro/data/text_encoder.py
      - src/vlrepro/engine/__init__.py
      - src/vlrepro/engine/attention.py
      - src/vlrepro/engine/device.py
      - src/vlrepro/engine/linear.py
      - src/vlrepro/engine/randomness.py
      - src/vlrepro/engine/recompute.py
      - src/vlrepro/engine/settings.py
      - src/vlrepro/engine/task.py
      - src/vlrepro/engine/weights.py
      - src/vlrepro/errors.py
      - src/vlrepro/figures.py
      - src/vlrepro/files.py
      - src/vlrepro/git.py
      - src/vlrepro/metrics/__init__.py
      - src/vlrepro/metrics/distribution.py
      - src/vlrepro/metrics/features.py
      - src/vlrepro/metrics/pixels.py
      - src/vlrepro/parallel.py
      - src/vlrepro/params.py
      - src/vlrepro/progress.py
      - src/vlrepro/provenance.py
      - src/vlrepro/publishing.py
      - src/vlrepro/reports.py
      - src/vlrepro/schema.py
      - src/vlrepro/stages.py
      - src/vlrepro/startup.py
      - src/vlrepro/stopping.py
      - src/vlrepro/text_to_image/__init__.py
      - src/vlrepro/text_to_image/blocks.py
      - src/vlrepro/text_to_image/cascade.py
      - src/vlrepro/text_to_image/conditioning.py
      - src/vlrepro/text_to_image/diffusion.py
      - src/vlrepro/text_to_image/drawing.py
      - src/vlrepro/text_to_image/evaluation.py
      - src/vlrepro/text_to_image/lowres.py
      - src/vlrepro/text_to_image/prompt_match.py
      - src/vlrepro/text_to_image/samplers.py
      - src/vlrepro/text_to_image/settings.py
      - src/vlrepro/text_to_image/shape.py
      - src/vlrepro/text_to_image/stages/__init__.py
      - src/vlrepro/text_to_image/stages/evaluate.py
      - src/vlrepro/text_to_image/task.py
      - src/vlrepro/text_to_image/unet.py
      - src/vlrepro/textfiles.py
      - src/vlrepro/tracking/__init__.py
      - src/vlrepro/tracking/courier.py
      - src/vlrepro/tracking/models.py
      - src/vlrepro/tracking/moves.py
      - src/vlrepro/tracking/pyfunc_model.py
      - src/vlrepro/tracking/runs.py
      - src/vlrepro/tracking/store.py

  generate:
    cmd: PYTHONPATH=src exec python -m vlrepro.text_to_image.stages.generate
    params: [seed, sampling, generate]
    outs: [reports/figures/generate]
    deps:
      - models
      - src/vlrepro/__init__.py
      - src/vlrepro/allocator.py
      - src/vlrepro/curves.py
      - src/vlrepro/data/__init__.py
      - src/vlrepro/data/hub.py
      - src/vlrepro/data/resize.py
      - src/vlrepro/data/settings.py
      - src/vlrepro/data/text_encoder.py
      - src/vlrepro/engine/__init__.py
      - src/vlrepro/engine/attention.py
      - src/vlrepro/engine/device.py
      - src/vlrepro/engine/linear.py
      - src/vlrepro/engine/randomness.py
      - src/vlrepro/engine/recompute.py
      - src/vlrepro/engine/settings.py
      - src/vlrepro/engine/weights.py
      - src/vlrepro/errors.py
      - src/vlrepro/figures.py
      - src/vlrepro/files.py
      - src/vlrepro/git.py
      - src/vlrepro/parallel.py
      - src/vlrepro/params.py
      - src/vlrepro/provenance.py
      - src/vlrepro/publishing.py
      - src/vlrepro/reports.py
      - src/vlrepro/schema.py
      - src/vlrepro/stages.py
      - src/vlrepro/startup.py
      - src/vlrepro/stopping.py
      - src/vlrepro/text_to_image/__init__.py
      - src/vlrepro/text_to_image/blocks.py
      - src/vlrepro/text_to_image/cascade.py
      - src/vlrepro/text_to_image/conditioning.py
      - src/vlrepro/text_to_image/diffusion.py
      - src/vlrepro/text_to_image/drawing.py
      - src/vlrepro/text_to_image/lowres.py
      - src/vlrepro/text_to_image/pictures.py
      - src/vlrepro/text_to_image/predictor.py
      - src/vlrepro/text_to_image/samplers.py
      - src/vlrepro/text_to_image/settings.py
      - src/vlrepro/text_to_image/shape.py
      - src/vlrepro/text_to_image/stages/__init__.py
      - src/vlrepro/text_to_image/stages/generate.py
      - src/vlrepro/text_to_image/unet.py
      - src/vlrepro/textfiles.py
      - src/vlrepro/tracking/__init__.py
      - src/vlrepro/tracking/courier.py
      - src/vlrepro/tracking/moves.py
      - src/vlrepro/tracking/runs.py
      - src/vlrepro/tracking/store.py

plots:
  - reports/plots:
      x: step
      y: loss
  - reports/figures
