seed: 0
data: {points: 500, noise: 0.6}  # in each split
width: 32
train: {steps: 1000, batch_size: 64, learning_rate: 0.01}
evaluate: {split: test}
