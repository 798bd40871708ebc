title: Text-to-image diffusion cascade
summary: U-Nets that draw a small image from a prompt and then enlarge it, after Imagen.
measures:
  - {name: Prompt match, path: "prompt_match.{who}", better: higher, digits: 3}
  - {name: Prompt match (DINOv2), path: "dinov2_prompt_match.{who}", better: higher, digits: 3}
  - {name: KID (DINOv2), path: "dinov2.{who}.kid", better: lower, digits: 1}
  - {name: Fréchet (DINOv2), path: "dinov2.{who}.frechet_distance", better: lower, digits: 0}
  - {name: FID, path: "inception.{who}.frechet_distance", better: lower, digits: 1}
  - {name: CLIP score, path: "clip_score.{who}", better: higher, digits: 2}
  - {name: PSNR of *, path: "super_resolution.*.psnr.{who}", better: higher, digits: 1}
baselines:
  copy_baseline: Copied training image
  chance: Chance
  real_floor: Real images
  real: Real images
  real_with_wrong_caption: Real images, wrong caption
  bicubic: Bicubic
limits:
  - It can reproduce training images. The memorisation figure shows the nearest ones.
  - It draws what its data shows, with that data's biases, and has no content filter.
  - Fréchet distances compare only between equal numbers of images and the same features.
