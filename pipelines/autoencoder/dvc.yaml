# The autoencoder. Each stage lists the params, data and source files that it uses, and no others.
# Stages run the source under src/, so a queued experiment runs the code that was queued.
# With `exec`, a stage is DVC's own child, and stops if DVC is killed.
stages:
  # DVC can watch only fixed paths, so this makes links to a local source. It copies nothing.
  link:
    cmd: PYTHONPATH=../../src exec python -m vlrepro.autoencoder.stages.link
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
      - ../../src/vlrepro/__init__.py
      - ../../src/vlrepro/autoencoder/__init__.py
      - ../../src/vlrepro/autoencoder/settings.py
      - ../../src/vlrepro/autoencoder/source.py
      - ../../src/vlrepro/autoencoder/stages/__init__.py
      - ../../src/vlrepro/autoencoder/stages/link.py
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
      - ../../src/vlrepro/schema.py
      - ../../src/vlrepro/stages.py
      - ../../src/vlrepro/startup.py
      - ../../src/vlrepro/stopping.py
      - ../../src/vlrepro/textfiles.py

  download:
    cmd: PYTHONPATH=../../src exec python -m vlrepro.autoencoder.stages.download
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
      - ../../src/vlrepro/__init__.py
      - ../../src/vlrepro/allocator.py
      - ../../src/vlrepro/autoencoder/__init__.py
      - ../../src/vlrepro/autoencoder/settings.py
      - ../../src/vlrepro/autoencoder/source.py
      - ../../src/vlrepro/autoencoder/stages/__init__.py
      - ../../src/vlrepro/autoencoder/stages/download.py
      - ../../src/vlrepro/data/__init__.py
      - ../../src/vlrepro/data/catalogue.py
      - ../../src/vlrepro/data/collection.py
      - ../../src/vlrepro/data/database.py
      - ../../src/vlrepro/data/images.py
      - ../../src/vlrepro/data/intake.py
      - ../../src/vlrepro/data/raw.py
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
      - ../../src/vlrepro/data/subset.py
      - ../../src/vlrepro/data/urls/__init__.py
      - ../../src/vlrepro/data/urls/addresses.py
      - ../../src/vlrepro/data/urls/downloader.py
      - ../../src/vlrepro/data/urls/fetch.py
      - ../../src/vlrepro/data/urls/hosts.py
      - ../../src/vlrepro/downloading.py
      - ../../src/vlrepro/engine/__init__.py
      - ../../src/vlrepro/engine/settings.py
      - ../../src/vlrepro/errors.py
      - ../../src/vlrepro/files.py
      - ../../src/vlrepro/git.py
      - ../../src/vlrepro/locks.py
      - ../../src/vlrepro/parallel.py
      - ../../src/vlrepro/params.py
      - ../../src/vlrepro/pickles.py
      - ../../src/vlrepro/progress.py
      - ../../src/vlrepro/provenance.py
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
    cmd: PYTHONPATH=../../src exec python -m vlrepro.autoencoder.stages.preprocess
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
      - ../../src/vlrepro/__init__.py
      - ../../src/vlrepro/allocator.py
      - ../../src/vlrepro/autoencoder/__init__.py
      - ../../src/vlrepro/autoencoder/settings.py
      - ../../src/vlrepro/autoencoder/stages/__init__.py
      - ../../src/vlrepro/autoencoder/stages/preprocess.py
      - ../../src/vlrepro/data/__init__.py
      - ../../src/vlrepro/data/images.py
      - ../../src/vlrepro/data/preparation.py
      - ../../src/vlrepro/data/resize.py
      - ../../src/vlrepro/data/rows.py
      - ../../src/vlrepro/data/settings.py
      - ../../src/vlrepro/data/shards.py
      - ../../src/vlrepro/data/splits.py
      - ../../src/vlrepro/engine/__init__.py
      - ../../src/vlrepro/engine/settings.py
      - ../../src/vlrepro/errors.py
      - ../../src/vlrepro/files.py
      - ../../src/vlrepro/git.py
      - ../../src/vlrepro/parallel.py
      - ../../src/vlrepro/params.py
      - ../../src/vlrepro/preprocessing.py
      - ../../src/vlrepro/progress.py
      - ../../src/vlrepro/provenance.py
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
    cmd: PYTHONPATH=../../src exec python -m vlrepro.autoencoder.stages.train
    params:
      - seed
      - data.background
      - data.image_size
      - data.fit
      - network
      - corruption
      - train
    outs: [models/network, reports/plots/network]
    deps:
      - data/prepared
      - ../../src/vlrepro/__init__.py
      - ../../src/vlrepro/allocator.py
      - ../../src/vlrepro/autoencoder/__init__.py
      - ../../src/vlrepro/autoencoder/clusters.py
      - ../../src/vlrepro/autoencoder/coding.py
      - ../../src/vlrepro/autoencoder/latents.py
      - ../../src/vlrepro/autoencoder/network.py
      - ../../src/vlrepro/autoencoder/settings.py
      - ../../src/vlrepro/autoencoder/stages/__init__.py
      - ../../src/vlrepro/autoencoder/stages/train.py
      - ../../src/vlrepro/autoencoder/task.py
      - ../../src/vlrepro/data/__init__.py
      - ../../src/vlrepro/data/prepared.py
      - ../../src/vlrepro/data/settings.py
      - ../../src/vlrepro/data/shards.py
      - ../../src/vlrepro/engine/__init__.py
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
      - ../../src/vlrepro/figures.py
      - ../../src/vlrepro/files.py
      - ../../src/vlrepro/git.py
      - ../../src/vlrepro/locks.py
      - ../../src/vlrepro/parallel.py
      - ../../src/vlrepro/params.py
      - ../../src/vlrepro/progress.py
      - ../../src/vlrepro/provenance.py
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

  codes:
    cmd: PYTHONPATH=../../src exec python -m vlrepro.autoencoder.stages.codes
    params:
      - sampler
      - attributes
    outs: [data/codes, models/latents]
    deps:
      - data/raw/index.parquet
      - data/prepared
      - models/network
      - ../../src/vlrepro/__init__.py
      - ../../src/vlrepro/allocator.py
      - ../../src/vlrepro/autoencoder/__init__.py
      - ../../src/vlrepro/autoencoder/attributes.py
      - ../../src/vlrepro/autoencoder/clusters.py
      - ../../src/vlrepro/autoencoder/codes.py
      - ../../src/vlrepro/autoencoder/coding.py
      - ../../src/vlrepro/autoencoder/contrasts.py
      - ../../src/vlrepro/autoencoder/latents.py
      - ../../src/vlrepro/autoencoder/network.py
      - ../../src/vlrepro/autoencoder/settings.py
      - ../../src/vlrepro/autoencoder/stages/__init__.py
      - ../../src/vlrepro/autoencoder/stages/codes.py
      - ../../src/vlrepro/autoencoder/task.py
      - ../../src/vlrepro/data/__init__.py
      - ../../src/vlrepro/data/prepared.py
      - ../../src/vlrepro/data/settings.py
      - ../../src/vlrepro/data/shards.py
      - ../../src/vlrepro/engine/__init__.py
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

  evaluate:
    cmd: PYTHONPATH=../../src exec python -m vlrepro.autoencoder.stages.evaluate
    params:
      - seed
      - evaluate
    metrics: [reports/metrics.json]
    outs: [models/config.json, reports/figures/evaluate]
    deps:
      - data/prepared
      - models/network
      - models/latents
      - reports/plots
      - ../../src/vlrepro/__init__.py
      - ../../src/vlrepro/allocator.py
      - ../../src/vlrepro/autoencoder/__init__.py
      - ../../src/vlrepro/autoencoder/clusters.py
      - ../../src/vlrepro/autoencoder/coding.py
      - ../../src/vlrepro/autoencoder/evaluation.py
      - ../../src/vlrepro/autoencoder/latents.py
      - ../../src/vlrepro/autoencoder/network.py
      - ../../src/vlrepro/autoencoder/settings.py
      - ../../src/vlrepro/autoencoder/stages/__init__.py
      - ../../src/vlrepro/autoencoder/stages/evaluate.py
      - ../../src/vlrepro/autoencoder/task.py
      - ../../src/vlrepro/curves.py
      - ../../src/vlrepro/data/__init__.py
      - ../../src/vlrepro/data/hub.py
      - ../../src/vlrepro/data/prepared.py
      - ../../src/vlrepro/data/resize.py
      - ../../src/vlrepro/data/settings.py
      - ../../src/vlrepro/data/shards.py
      - ../../src/vlrepro/engine/__init__.py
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
      - ../../src/vlrepro/metrics/__init__.py
      - ../../src/vlrepro/metrics/clusters.py
      - ../../src/vlrepro/metrics/distribution.py
      - ../../src/vlrepro/metrics/features.py
      - ../../src/vlrepro/metrics/pixels.py
      - ../../src/vlrepro/parallel.py
      - ../../src/vlrepro/params.py
      - ../../src/vlrepro/progress.py
      - ../../src/vlrepro/provenance.py
      - ../../src/vlrepro/publishing.py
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
    cmd: PYTHONPATH=../../src exec python -m vlrepro.autoencoder.stages.generate
    params:
      - seed
      - data.source
      - evaluate.split
      - generate
    outs: [reports/figures/generate]
    deps:
      - data/prepared
      - models
      - ../../src/vlrepro/__init__.py
      - ../../src/vlrepro/allocator.py
      - ../../src/vlrepro/autoencoder/__init__.py
      - ../../src/vlrepro/autoencoder/attributes.py
      - ../../src/vlrepro/autoencoder/clusters.py
      - ../../src/vlrepro/autoencoder/coding.py
      - ../../src/vlrepro/autoencoder/latents.py
      - ../../src/vlrepro/autoencoder/network.py
      - ../../src/vlrepro/autoencoder/settings.py
      - ../../src/vlrepro/autoencoder/sheets.py
      - ../../src/vlrepro/autoencoder/stages/__init__.py
      - ../../src/vlrepro/autoencoder/stages/generate.py
      - ../../src/vlrepro/autoencoder/task.py
      - ../../src/vlrepro/curves.py
      - ../../src/vlrepro/data/__init__.py
      - ../../src/vlrepro/data/prepared.py
      - ../../src/vlrepro/data/settings.py
      - ../../src/vlrepro/data/shards.py
      - ../../src/vlrepro/engine/__init__.py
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
