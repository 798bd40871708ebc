# RWTH-BOSTON-104 with three keypoints: left hand, right hand, nose. See docs/sign.md.
data: {source: data/boston104, valid_share: 0.05}
keypoints: {streams: {hands: [0, 1]}, normalise: signer, anchor: 2, bones: false}
augment: {length: [0.75, 1.3], warp: 0.3, rotation: 10.0, stretch: 0.2, shift: 0.2}
network:
  input_width: 64
  widths: [64]
  query_widths: [8]
  kernels: [7]
  strides: [4]
  attention_heads: 2
  head_width: 128
  dropout: 0.2
# So few validation clips cannot choose a checkpoint or a weight, so these are fixed.
train: {steps: 2000, weight_decay: 0.1, final_weights: last}
decode: {beams: 20, gloss_model_order: 5, gloss_model_weights: [1.0], gloss_bonuses: [2.5]}
