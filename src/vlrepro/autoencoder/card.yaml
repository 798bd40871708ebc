title: Image autoencoder
summary: A convolutional autoencoder with binary or Gaussian codes, which reconstructs, samples and edits.
measures:
  - {name: PSNR, path: "reconstruction.{who}.psnr", better: higher, digits: 1}
  - {name: SSIM, path: "reconstruction.{who}.ssim", better: higher, digits: 3}
  - {name: Denoising PSNR, path: "denoising.{who}.psnr", better: higher, digits: 1}
  - {name: "Fréchet of samples (*)", path: "*.{who}.frechet_distance", model: correlated, better: lower, digits: 0}
baselines:
  mean_image: Mean image
  input: Corrupted input
  clustered: Clustered sampler
  independent: Independent codes (the prior)
  real_floor: Real images
limits:
  - Its samples are far from real images, and its codes keep only what the training data varies in.
  - An edit also changes whatever goes with the attribute in the training data.
  - Fréchet distances compare only between equal numbers of images and the same features.
