# MNIST on two cores. For files that you already have, name their folder with --data.
data: {source: "torchvision:mnist", background: black, fit: frame}
network: {channels: 1, width: 16, loss: cross-entropy, bits: 200, vae_dimensions: 20, kl_weight: 10.0}
train: {steps: 4000, validate_every_steps: 500}
sampler: {sharpness: 1.6}
prior: {blocks: 4, train: {steps: 4000, batch_size: 512, validate_every_steps: 1000}}
evaluate: {border: 2, dinov2_image_size: 56}
generate: {edits: [0, 3, 7]}
