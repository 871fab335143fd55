dataset:
  name: KITTIObjects
  dataset_path:
  min_points: 300
  train: {min_points: 100}
  crop: {scale: [1.25, 2.5], shift: 0.1}
model:
  name: Points2Pix
  overlay: false
  projection: {relative_depth: 2.5, height: 2.0, point_radius: 0.22}
  generator: {widths: [16, 32, 64, 96, 96, 96, 96], refined: 3, norm: batch, dropout: 0.2, pointnet: [16, 32, 64]}
  discriminator: {widths: [16, 32, 64, 64], norm: instance, conditional: false}
  lambda_l1: 100
  background_weight: 0.3
  average: 0.995
pipeline:
  name: PointsToImage
  batch_size: 8
  optimizer: {lr: 1.0e-3, betas: [0.5, 0.99], decay: 0.3}
  augmentation: {flip: true, stretch: 0.15, color: 0.2, reflectance: 0.2, thinning: 0.4}
