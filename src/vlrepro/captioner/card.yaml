title: Dependency-guided captioner
summary: A decoder on frozen image features that scores a caption word by word along its parse.
measures:
  - {name: Own image, path: "own_image.{who}", better: higher, digits: 3}
  - {name: Loss, path: "loss.{who}", better: lower, digits: 3}
  - {name: "*", path: "*.accuracy.overall.{who}", better: higher, digits: 3}
  - {name: Five benchmarks, path: "overall.{who}", better: higher, digits: 3}
baselines: {blind: Without the image, fewer_words: Shorter caption, chance: Chance}
limits:
  - It scores captions and does not write them. Its scores depend on the parser, and favour short text.
  - Much of a benchmark can be solved without the image, so read each score beside the baselines.
  - A benchmark's items without an image are not scored. runs.csv has each one's coverage.
