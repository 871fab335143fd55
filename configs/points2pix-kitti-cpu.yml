dataset:
  name: KITTIObjects
  dataset_path:
  min_points: 300
  train: {min_points: 100}
  crop: {scale: [1.25, 2.5], shift: 0.1}
model:
  name: Points2Pix
  overlay: false
  focus: 0.72
  close_up: [48, 64]
  projection: {relative_depth: 2.5, height: 2.0, point_radius: 0.22}
  generator: {widths: [16, 48, 64, 96, 96, 96, 96], refined: 3, norm: batch, dropout: 0.2, pointnet: [16, 32, 64]}
  discriminator: {widths: [16, 32, 64, 64], norm: spectral, conditional: false}
  lambda_gan: 0.15
  lambda_l1: 100
  lambda_structure: 20
  background_weight: 0.3
  average: 0.998
pipeline:
  name: PointsToImage
  max_epochs: 500
  save_ckpt_freq: 50
  batch_size: 8
  optimizer: {lr: 1.0e-3, discriminator_lr: 1.0e-3, betas: [0.7, 0.99], decay: 0.5, head_start: 0.7}
  augmentation: {flip: true, color: 0.2, reflectance: 0.2, thinning: 0.4, slip: 0.06, transplant: 0.8}
