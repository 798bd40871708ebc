# As flickr8k, in the order that can write captions.
data: {source: data/flickr8k}
text: {vocabulary: 4096}
decoder: {order: sequential, width: 192}
train: {epochs: 5, weight_decay: 0.2}
