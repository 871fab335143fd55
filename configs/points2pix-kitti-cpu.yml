# Points2Pix for about 200 of KITTI's cars and a CPU. docs/points2pix.md has its time and scores.
#   o3d-nir run torch -c points2pix-kitti-cpu --dataset_path FOLDER [--split test]
dataset:
  name: KITTIObjects
  dataset_path:               # holds training/{velodyne,image_2,calib,label_2} and ImageSets
  min_points: 300
  train: {min_points: 100}
  crop: {scale: [1.25, 2.5], shift: 0.1}

model:
  name: Points2Pix
  overlay: false              # c2 and c3 get three channels each
  focus: 0.72                 # the projected points' box, padded, fills this share of the networks' picture
  keep_border: true           # c3 is faded into the finished picture, since the focus squeezes it
  projection:
    relative_depth: 2.5       # green spans this many metres to either side of the object's mean depth
    height: 2.0               # red spans this many metres above its lowest point
    point_radius: 0.22        # in degrees; closes the gaps between the scanner's rings
  generator:
    widths: [16, 48, 64, 96, 96, 96, 96]
    refined: 3                # the finest levels get a second convolution on the way up
    norm: batch
    dropout: 0.2
    pointnet: [16, 32, 64]
  discriminator: {widths: [16, 32, 64, 64], norm: spectral, conditional: false}
  close_up: [48, 64]          # the discriminator and the structure loss see the labelled box, at this size
  lambda_gan: 0.03            # with so few cars, more paints stripes on them
  lambda_l1: 100
  lambda_structure: 20        # SSIM's contrast and structure term, which keeps the edges that L1 smears
  background_weight: 0.3      # of L1, outside the box
  average: 0.998              # pictures come from a running mean of the generator's weights

pipeline:
  name: PointsToImage
  main_log_dir: ./logs
  max_epochs: 500
  save_ckpt_freq: 50
  batch_size: 8
  optimizer:
    lr: 1.0e-3
    discriminator_lr: 1.0e-3
    betas: [0.7, 0.99]
    decay: 0.5                # the rates fall to zero over this last share of the steps
    head_start: 0.9           # the share of the steps before the discriminator joins
  augmentation:
    flip: true
    color: 0.2                # exposure and tone curve
    reflectance: 0.2
    thinning: 0.4             # up to this share of the points is dropped
    slip: 0.06                # the focus misses by up to this share of the box
    transplant: 0.8           # the chance of another car's surroundings, so that a border gives no car away
