# MinImagen's task: photographs at 64 and 128 px with t5-base, for one GPU.
# It follows photos-64, and is untuned at this size.
data:
  source: hf:google-research-datasets/conceptual_captions:unlabeled@0bb028f274446e0b102c1253d087a98eeb4519a3
  min_side: 64
  shrink_to: 256
  image_size: 128
  storage: jpeg
  test_share: 0.004
text_encoder:
  model: google-t5/t5-base@a9723ea7f1b39c1eae772870f3b547bf6ef7e6c1
  batch_size: 512
  precompute: false
  mixed_precision: true
unets:
  base:
    image_size: 64
    network:
      patch_size: 2
      widths: [128, 256, 512]
      residual_blocks: [2, 2, 0]
      attention_blocks: [0, 1, 10]
      attention: [both, both, both]
      heads: 8
      context_width: 512
      sketch_width: 0
      aids:
        early_head: 0.5
        alignment: 0.3
        teacher: timm/resnet18.a1_in1k@491b427b45c94c7fb0e78b5474cc919aff584bbf
    # Four times the pixels of photos take ln 4 more noise to hide the same shapes.
    diffusion: {shift: -1.4, loss: l2_to_l1}
    train: &train
      steps: 300000
      batch_size: 256
      accumulation: 2
      learning_rate: 0.001
      weight_decay: 0.01
      warmup_steps: 2000
      decay_share: 0.2  # short, so that a longer run can go on from most of this one
      log_every_steps: 200
      validate_every_steps: 5000
      validation_examples: 2048
      checkpoint_every_steps: 2500
    preview: {every_steps: 10000, steps: 20, guidance: 3.0}
  sr:
    image_size: 128
    lowres: {image_size: 64, max_noise: 0.2, crop_size: null}
    network:
      efficient: true
      widths: [128, 256, 384]
      residual_blocks: [2, 3, 4]
      attention_blocks: [0, 0, 2]
      attention: [both, both, both]
      heads: 6
      context_width: 256
      positions: true
    diffusion: {prediction: v, shift: 2.6, loss: l2_to_l1}
    train: {<<: *train, steps: 150000, batch_size: 128}
    preview: {every_steps: 10000, steps: 12}
sampling:
  sampler: dpmpp
  steps: [30, 16]
  guidance: [3.5, 1.0]
  internal_guidance: [2.0, 1.0]
  guidance_interval: [-3.4, 2.6]
  lowres_noise: 0.02
evaluate: {match_space: dinov2, prompt_subsets: [], images: 10000, dinov2_image_size: 224}
generate:
  prompts:
    - a happy dog
    - a red bus in the snow
    - a bowl of fruit on a wooden table
    - a lighthouse at sunset
