# Sign language. Each stage lists the params, data and source files that it uses, and no others.
# Stages run the source under src/, so a queued experiment runs the code that was queued.
# With `exec`, a stage is DVC's own child, and stops if DVC is killed.
stages:
  # DVC can watch only fixed paths, so this makes links to a local source. It copies nothing.
  link:
    cmd: PYTHONPATH=../../src exec python -m vlrepro.sign.stages.link
    params:
      - data.source
    outs:
      - data/links: {cache: false}
    deps:
      - ../../src/vlrepro/__init__.py
      - ../../src/vlrepro/data/__init__.py
      - ../../src/vlrepro/data/images.py
      - ../../src/vlrepro/data/links.py
      - ../../src/vlrepro/data/rows.py
      - ../../src/vlrepro/data/settings.py
      - ../../src/vlrepro/data/shards.py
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
      - ../../src/vlrepro/metrics/__init__.py
      - ../../src/vlrepro/metrics/gloss_cleanup.py
      - ../../src/vlrepro/params.py
      - ../../src/vlrepro/pickles.py
      - ../../src/vlrepro/schema.py
      - ../../src/vlrepro/sign/__init__.py
      - ../../src/vlrepro/sign/clips.py
      - ../../src/vlrepro/sign/prepared.py
      - ../../src/vlrepro/sign/settings.py
      - ../../src/vlrepro/sign/skeletons.py
      - ../../src/vlrepro/sign/sources.py
      - ../../src/vlrepro/sign/stages/__init__.py
      - ../../src/vlrepro/sign/stages/link.py
      - ../../src/vlrepro/stages.py
      - ../../src/vlrepro/startup.py
      - ../../src/vlrepro/stopping.py
      - ../../src/vlrepro/textfiles.py

  download:
    cmd: PYTHONPATH=../../src exec python -m vlrepro.sign.stages.download
    params:
      - data.source
      - data.split_seed
      - signer
    outs:
      # Or DVC would delete, unasked, any files that a user has put there.
      - data/raw: {persist: true}
    deps:
      - data/links/nothing
      - ../../src/vlrepro/__init__.py
      - ../../src/vlrepro/data/__init__.py
      - ../../src/vlrepro/data/generated.py
      - ../../src/vlrepro/data/shards.py
      - ../../src/vlrepro/engine/__init__.py
      - ../../src/vlrepro/engine/randomness.py
      - ../../src/vlrepro/engine/settings.py
      - ../../src/vlrepro/errors.py
      - ../../src/vlrepro/files.py
      - ../../src/vlrepro/git.py
      - ../../src/vlrepro/metrics/__init__.py
      - ../../src/vlrepro/metrics/gloss_cleanup.py
      - ../../src/vlrepro/parallel.py
      - ../../src/vlrepro/params.py
      - ../../src/vlrepro/progress.py
      - ../../src/vlrepro/provenance.py
      - ../../src/vlrepro/schema.py
      - ../../src/vlrepro/sign/__init__.py
      - ../../src/vlrepro/sign/body.py
      - ../../src/vlrepro/sign/grammar.py
      - ../../src/vlrepro/sign/prepared.py
      - ../../src/vlrepro/sign/settings.py
      - ../../src/vlrepro/sign/signer.py
      - ../../src/vlrepro/sign/stages/__init__.py
      - ../../src/vlrepro/sign/stages/download.py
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
    cmd: PYTHONPATH=../../src exec python -m vlrepro.sign.stages.preprocess
    params:
      - data
    outs: [data/prepared]
    deps:
      - data/raw
      - data/links/source
      - data/links/arrays
      - ../../src/vlrepro/__init__.py
      - ../../src/vlrepro/data/__init__.py
      - ../../src/vlrepro/data/generated.py
      - ../../src/vlrepro/data/settings.py
      - ../../src/vlrepro/data/shards.py
      - ../../src/vlrepro/engine/__init__.py
      - ../../src/vlrepro/engine/randomness.py
      - ../../src/vlrepro/engine/settings.py
      - ../../src/vlrepro/errors.py
      - ../../src/vlrepro/files.py
      - ../../src/vlrepro/git.py
      - ../../src/vlrepro/metrics/__init__.py
      - ../../src/vlrepro/metrics/gloss_cleanup.py
      - ../../src/vlrepro/parallel.py
      - ../../src/vlrepro/params.py
      - ../../src/vlrepro/pickles.py
      - ../../src/vlrepro/progress.py
      - ../../src/vlrepro/provenance.py
      - ../../src/vlrepro/schema.py
      - ../../src/vlrepro/sign/__init__.py
      - ../../src/vlrepro/sign/clips.py
      - ../../src/vlrepro/sign/preparation.py
      - ../../src/vlrepro/sign/prepared.py
      - ../../src/vlrepro/sign/settings.py
      - ../../src/vlrepro/sign/skeletons.py
      - ../../src/vlrepro/sign/sources.py
      - ../../src/vlrepro/sign/stages/__init__.py
      - ../../src/vlrepro/sign/stages/preprocess.py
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
    cmd: PYTHONPATH=../../src exec python -m vlrepro.sign.stages.train
    params:
      - seed
      - keypoints
      - augment
      - network
      - train
      - scoring.protocol
    outs: [models/recogniser, reports/plots/recogniser]
    deps:
      - data/prepared
      - ../../src/vlrepro/__init__.py
      - ../../src/vlrepro/allocator.py
      - ../../src/vlrepro/data/__init__.py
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
      - ../../src/vlrepro/files.py
      - ../../src/vlrepro/git.py
      - ../../src/vlrepro/locks.py
      - ../../src/vlrepro/metrics/__init__.py
      - ../../src/vlrepro/metrics/gloss_cleanup.py
      - ../../src/vlrepro/metrics/sentences.py
      - ../../src/vlrepro/parallel.py
      - ../../src/vlrepro/params.py
      - ../../src/vlrepro/progress.py
      - ../../src/vlrepro/provenance.py
      - ../../src/vlrepro/schema.py
      - ../../src/vlrepro/sign/__init__.py
      - ../../src/vlrepro/sign/clips.py
      - ../../src/vlrepro/sign/ctc.py
      - ../../src/vlrepro/sign/design.py
      - ../../src/vlrepro/sign/examples.py
      - ../../src/vlrepro/sign/network.py
      - ../../src/vlrepro/sign/packed.py
      - ../../src/vlrepro/sign/poses.py
      - ../../src/vlrepro/sign/prepared.py
      - ../../src/vlrepro/sign/settings.py
      - ../../src/vlrepro/sign/skeletons.py
      - ../../src/vlrepro/sign/stages/__init__.py
      - ../../src/vlrepro/sign/stages/train.py
      - ../../src/vlrepro/sign/task.py
      - ../../src/vlrepro/sign/vocabulary.py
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

  train_translator:
    cmd: PYTHONPATH=../../src exec python -m vlrepro.sign.stages.train_translator
    params:
      - seed
      - augment
      - translation
      - scoring.level
    outs: [models/translator, reports/plots/translator]
    deps:
      - data/prepared
      - models/recogniser
      - ../../src/vlrepro/__init__.py
      - ../../src/vlrepro/allocator.py
      - ../../src/vlrepro/data/__init__.py
      - ../../src/vlrepro/data/hub.py
      - ../../src/vlrepro/data/pieces.py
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
      - ../../src/vlrepro/files.py
      - ../../src/vlrepro/git.py
      - ../../src/vlrepro/locks.py
      - ../../src/vlrepro/metrics/__init__.py
      - ../../src/vlrepro/metrics/gloss_cleanup.py
      - ../../src/vlrepro/metrics/sentences.py
      - ../../src/vlrepro/parallel.py
      - ../../src/vlrepro/params.py
      - ../../src/vlrepro/progress.py
      - ../../src/vlrepro/provenance.py
      - ../../src/vlrepro/schema.py
      - ../../src/vlrepro/sign/__init__.py
      - ../../src/vlrepro/sign/clips.py
      - ../../src/vlrepro/sign/ctc.py
      - ../../src/vlrepro/sign/design.py
      - ../../src/vlrepro/sign/examples.py
      - ../../src/vlrepro/sign/language.py
      - ../../src/vlrepro/sign/network.py
      - ../../src/vlrepro/sign/packed.py
      - ../../src/vlrepro/sign/poses.py
      - ../../src/vlrepro/sign/prepared.py
      - ../../src/vlrepro/sign/settings.py
      - ../../src/vlrepro/sign/skeletons.py
      - ../../src/vlrepro/sign/stages/__init__.py
      - ../../src/vlrepro/sign/stages/train_translator.py
      - ../../src/vlrepro/sign/task.py
      - ../../src/vlrepro/sign/translator.py
      - ../../src/vlrepro/sign/vocabulary.py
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
    cmd: PYTHONPATH=../../src exec python -m vlrepro.sign.stages.evaluate
    params:
      - scoring
      - decode
      - evaluate
    metrics: [reports/metrics.json]
    outs:
      - models/config.json
      - reports/figures/evaluate
      - reports/sentences
      - reports/short_clips.jsonl
    deps:
      - data/prepared
      - models/recogniser
      - models/translator
      - reports/plots
      - ../../src/vlrepro/__init__.py
      - ../../src/vlrepro/allocator.py
      - ../../src/vlrepro/curves.py
      - ../../src/vlrepro/data/__init__.py
      - ../../src/vlrepro/data/hub.py
      - ../../src/vlrepro/data/pieces.py
      - ../../src/vlrepro/data/shards.py
      - ../../src/vlrepro/engine/__init__.py
      - ../../src/vlrepro/engine/device.py
      - ../../src/vlrepro/engine/processes.py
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
      - ../../src/vlrepro/metrics/gloss_cleanup.py
      - ../../src/vlrepro/metrics/sentences.py
      - ../../src/vlrepro/parallel.py
      - ../../src/vlrepro/params.py
      - ../../src/vlrepro/progress.py
      - ../../src/vlrepro/provenance.py
      - ../../src/vlrepro/publishing.py
      - ../../src/vlrepro/reports.py
      - ../../src/vlrepro/schema.py
      - ../../src/vlrepro/sign/__init__.py
      - ../../src/vlrepro/sign/clips.py
      - ../../src/vlrepro/sign/ctc.py
      - ../../src/vlrepro/sign/decoding.py
      - ../../src/vlrepro/sign/design.py
      - ../../src/vlrepro/sign/evaluation.py
      - ../../src/vlrepro/sign/examples.py
      - ../../src/vlrepro/sign/gloss_model.py
      - ../../src/vlrepro/sign/language.py
      - ../../src/vlrepro/sign/model.py
      - ../../src/vlrepro/sign/network.py
      - ../../src/vlrepro/sign/packed.py
      - ../../src/vlrepro/sign/poses.py
      - ../../src/vlrepro/sign/prepared.py
      - ../../src/vlrepro/sign/reader.py
      - ../../src/vlrepro/sign/settings.py
      - ../../src/vlrepro/sign/skeletons.py
      - ../../src/vlrepro/sign/stages/__init__.py
      - ../../src/vlrepro/sign/stages/evaluate.py
      - ../../src/vlrepro/sign/task.py
      - ../../src/vlrepro/sign/translator.py
      - ../../src/vlrepro/sign/vocabulary.py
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
    cmd: PYTHONPATH=../../src exec python -m vlrepro.sign.stages.generate
    params:
      - seed
      - evaluate.split
      - generate
    outs: [reports/figures/generate, reports/alignments.txt]
    deps:
      - data/prepared
      - models
      - reports/sentences
      - ../../src/vlrepro/__init__.py
      - ../../src/vlrepro/allocator.py
      - ../../src/vlrepro/curves.py
      - ../../src/vlrepro/data/__init__.py
      - ../../src/vlrepro/data/hub.py
      - ../../src/vlrepro/data/pieces.py
      - ../../src/vlrepro/data/shards.py
      - ../../src/vlrepro/engine/__init__.py
      - ../../src/vlrepro/engine/device.py
      - ../../src/vlrepro/engine/processes.py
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
      - ../../src/vlrepro/metrics/gloss_cleanup.py
      - ../../src/vlrepro/metrics/sentences.py
      - ../../src/vlrepro/parallel.py
      - ../../src/vlrepro/params.py
      - ../../src/vlrepro/provenance.py
      - ../../src/vlrepro/publishing.py
      - ../../src/vlrepro/reports.py
      - ../../src/vlrepro/schema.py
      - ../../src/vlrepro/sign/__init__.py
      - ../../src/vlrepro/sign/alignments.py
      - ../../src/vlrepro/sign/animation.py
      - ../../src/vlrepro/sign/clips.py
      - ../../src/vlrepro/sign/ctc.py
      - ../../src/vlrepro/sign/decoding.py
      - ../../src/vlrepro/sign/design.py
      - ../../src/vlrepro/sign/examples.py
      - ../../src/vlrepro/sign/gloss_model.py
      - ../../src/vlrepro/sign/language.py
      - ../../src/vlrepro/sign/model.py
      - ../../src/vlrepro/sign/network.py
      - ../../src/vlrepro/sign/packed.py
      - ../../src/vlrepro/sign/poses.py
      - ../../src/vlrepro/sign/prepared.py
      - ../../src/vlrepro/sign/reader.py
      - ../../src/vlrepro/sign/settings.py
      - ../../src/vlrepro/sign/skeletons.py
      - ../../src/vlrepro/sign/stages/__init__.py
      - ../../src/vlrepro/sign/stages/generate.py
      - ../../src/vlrepro/sign/task.py
      - ../../src/vlrepro/sign/translator.py
      - ../../src/vlrepro/sign/vocabulary.py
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
