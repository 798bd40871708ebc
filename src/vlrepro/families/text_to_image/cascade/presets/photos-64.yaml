# The photos preset, and a small U-Net for super-resolution to 64 px.
text_encoder: {mixed_precision: true}
unets:
  base:
    network:
      patch_size: 2
      widths: [32, 96, 160]
      residual_blocks: [1, 1, 0]
      attention_blocks: [0, 0, 2]
      attention: [both, both, both]
      sketch_width: 0
      aids:
        early_head: 0.5
        alignment: 0.3
        teacher: timm/resnet18.a1_in1k@491b427b45c94c7fb0e78b5474cc919aff584bbf
    diffusion: {shift: 0.0, loss: l2_to_l1}
    train:
      steps: 5500
      batch_size: 48
      learning_rate: 0.008
      weight_decay: 0.02
      validate_every_steps: 1000
      validation_examples: 500
      checkpoint_every_steps: 500
    preview: {every_steps: 1000, steps: 16, guidance: 2.0}
    selection: {guidance: 3.5, internal_guidance: 2.0, guidance_interval: [-2.0, 4.0], last_log_snr: 9.0}
  sr:
    lowres: {max_noise: 0.05}
    # All that it has to invent is faint detail, which much noise would drown.
    diffusion: {prediction: v, shift: 4.0, loss: l2_to_l1}
    train: {validation_examples: 500}
sampling:
  sampler: dpmpp
  steps: [24, 8]
  guidance: [3.5, 1.0]
  internal_guidance: [2.0, 1.0]
  guidance_interval: [-2.0, 4.0]
evaluate: {match_space: dinov2, prompt_subsets: [], dinov2_image_size: 56}
generate:
  count: 4
  prompts:
    - a black dog runs through the snow
    - a brown dog plays on the grass
    - a surfer rides a wave
    - a crowd of people on a city street
    - a girl in a red dress
    - a man climbs a rock face
