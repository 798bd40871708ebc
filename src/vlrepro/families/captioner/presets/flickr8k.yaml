# Flickr8k on two cores. Put it in data/flickr8k, or name it with --data.
data: {source: data/flickr8k}
text: {vocabulary: 4096}
decoder: {width: 192}
train: {epochs: 5, weight_decay: 0.2}
