# Points2Pix on SUN RGB-D's furniture, as the paper trains it. It needs a GPU:
#   o3d-nir run torch -c points2pix-sunrgbd --dataset_path FOLDER --device cuda
dataset:
  name: SunRGBDObjects
  dataset_path:               # holds sunrgbd_trainval/{depth,image,calib,label}
  val_share: 0.1              # the last tenth of the frames validates, unless ImageSets has lists
  classes: [chair, table, desk, pillow, sofa, garbage_bin]
  min_points: 700
  depth_range: [0, 4]
  crop: {side: 256}

model:
  name: Points2Pix
  variant: full               # or unet, or pointnet (Fig. 6)
  size: 256
  border: 15
  num_points: 1024
  projection: {max_depth: 4, reflectance: false, backend: torch}
  generator: {widths: [64, 128, 256, 512, 512, 512, 512, 512], dropout: 0.5, pointnet: [64, 128, 1024]}
  discriminator: {widths: [64, 128, 256, 512], norm: instance, conditional: true}
  lambda_l1: 100

pipeline:
  name: PointsToImage
  main_log_dir: ./logs
  max_epochs: 100
  save_ckpt_freq: 10
  batch_size: 1
  num_workers: 2
  optimizer: {lr: 2.0e-4, betas: [0.5, 0.999]}
  detector: {name: detr}      # the paper's is {name: yolo, cfg: yolov3.cfg, weights: yolov3.weights}
  scoring: {confidences: [0.1, 0.2, 0.3], backgrounds: 10}
