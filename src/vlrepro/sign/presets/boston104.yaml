# RWTH-BOSTON-104 with three keypoints: left hand, right hand, nose. See docs/sign.md.
data: {source: data/boston104}
keypoints: {streams: {hands: [0, 1]}, normalise: signer, anchor: 2, bones: false}
augment: {length: [0.75, 1.3], rotation: 10.0, stretch: 0.15, shift: 0.12}
network:
  input_width: 64
  widths: [64, 64]
  query_widths: [8, 8]
  kernels: [5, 5]
  attention_heads: 2
  head_width: 128
  head_hidden: 128
  dropout: 0.2
train: {steps: 1500, weight_decay: 0.1, final_weights: last, validate_every_steps: 250, checkpoint_every_steps: 250}
decode: {beam: 20, gloss_model_order: 3}
